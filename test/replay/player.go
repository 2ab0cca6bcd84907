package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// unplayable is a player's reason why it cannot do some work here.
type unplayable string

func (u unplayable) Error() string { return string(u) }

// player is a running binary, in a network namespace of its own.
type player struct {
	command *exec.Cmd
	asks    io.WriteCloser
	answers *bufio.Scanner
}

// sharedBuffers returns a file for the card's buffers. Where those lie in memory changes the
// cost of a frame by several percent, so all players use the same, each in its turn.
var sharedBuffers = sync.OnceValues(func() (string, error) {
	fd, err := unix.MemfdCreate("buffers", unix.MFD_CLOEXEC)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), err
})

// start returns once the player has warmed up. It asks for the highest priority,
// so that other programs seldom come between their steps.
func start(b binary, w work, arguments ...string) (*player, error) {
	buffers, err := sharedBuffers()
	if err != nil {
		return nil, fmt.Errorf("make the card's buffers: %w", err)
	}
	launcher := []string{"unshare", "--net", "nice", "--adjustment=-39", string(b), w.name, buffers}
	p := &player{command: exec.Command(b.asRoot(), append(launcher, arguments...)...)}
	p.command.Stderr = os.Stderr
	if p.asks, err = p.command.StdinPipe(); err != nil {
		return nil, err
	}
	answers, err := p.command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.answers = bufio.NewScanner(answers)
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	if p.answers.Scan(); p.answers.Text() == "ready" {
		return p, nil
	} else if err := stop(p); err != nil {
		return nil, err
	}
	return nil, unplayable(strings.TrimPrefix(p.answers.Text(), errors.ErrUnsupported.Error()+": "))
}

// turn returns the nanoseconds for a unit.
func (p *player) turn() (float64, error) {
	if _, err := io.WriteString(p.asks, "\n"); err != nil || !p.answers.Scan() {
		return 0, errors.New("a player has ended")
	}
	return strconv.ParseFloat(p.answers.Text(), 64)
}

func stop(players ...*player) (err error) {
	for _, p := range players {
		_ = p.asks.Close()
	}
	for _, p := range players {
		if failure := p.command.Wait(); failure != nil {
			err = fmt.Errorf("a player has failed: %w", failure)
		}
	}
	return err
}
