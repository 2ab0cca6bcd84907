package daemonset

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Two files list the UIDs of a node's pods: as they first started, and each time that one
// took over. The supervisor of the last release knows only the second.
const startsFile, takeOversFile = "started", "order"

// rank is how a pod stands to those that have started later.
type rank uint8

const (
	inCharge rank = iota
	// challenged: the daemon of one is running, and has not taken over yet.
	challenged
	// replaced: one is the last to have taken over.
	replaced
)

// enrol notes the pod's start, if that is new, and returns its rank.
func (p Pod) enrol() (rank, error) {
	text, err := os.ReadFile(filepath.Join(p.dir, takeOversFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return inCharge, err
	}
	takeOvers := strings.Fields(string(text))
	starts, err := p.extend(startsFile, func(starts []string) []string {
		for _, uid := range append(takeOvers, p.uid) {
			if !slices.Contains(starts, uid) {
				starts = append(starts, uid)
			}
		}
		return starts
	})
	switch newer := starts[slices.Index(starts, p.uid)+1:]; {
	case len(takeOvers) != 0 && slices.Contains(newer, takeOvers[len(takeOvers)-1]):
		return replaced, err
	case slices.ContainsFunc(newer, func(uid string) bool { return Pod{p.dir, uid}.runsDaemon() }):
		return challenged, err
	}
	return inCharge, err
}

func (p Pod) noteTakeOver() error {
	_, err := p.extend(takeOversFile, func(uids []string) []string { return slices.Compact(append(uids, p.uid)) })
	return err
}

// extend lets add append to the list in a file, and returns the result.
func (p Pod) extend(name string, add func(uids []string) []string) ([]string, error) {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	list, err := os.OpenFile(filepath.Join(p.dir, name), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer list.Close()
	if err := unix.Flock(int(list.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", list.Name(), err)
	}
	text, err := io.ReadAll(list)
	if err != nil {
		return nil, err
	}
	before := strings.Fields(string(text))
	uids := add(slices.Clone(before))
	for i := len(before); i < len(uids) && err == nil; i++ {
		_, err = fmt.Fprintln(list, uids[i])
	}
	return uids, err
}
