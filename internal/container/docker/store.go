package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/container"
)

const (
	// networkVersion changes only if a field changes its meaning.
	networkVersion = 1
	draftPrefix    = ".draft"
)

// networkStore is a directory with a file for each network. It outlasts a power cut, as Docker's own does.
type networkStore string

func (d Driver) networks() networkStore { return networkStore(d.StateDir) }

func (s networkStore) path(id string) (string, error) {
	return filepath.Join(string(s), id+".json"), checkID("NetworkID", id)
}

func (s networkStore) read(id string) (network, error) {
	path, err := s.path(id)
	if err != nil {
		return network{}, err
	}
	n, err := readNetwork(path)
	switch {
	case n.Version > networkVersion:
		return n, fmt.Errorf("%s has version %d, of a later release: install that again, or remove the network and create it again", path, n.Version)
	case err == nil && (n.Version != networkVersion || n.LinkPrefix == ""):
		err = fmt.Errorf("%s is damaged", path)
	}
	if err != nil {
		return n, fmt.Errorf("the network's options are lost (%w): remove it with `docker network rm %.12s`, and create it again", err, id)
	}
	return n, nil
}

func readNetwork(path string) (network, error) {
	// Opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return network{}, err
	}
	defer file.Close()
	text, err := container.ReadInput(file)
	if err != nil {
		return network{}, fmt.Errorf("%s: %w", path, err)
	}
	n, err := container.Decode[network](text)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return n, err
}

func (s networkStore) write(id string, n network) error {
	path, err := s.path(id)
	if err != nil {
		return err
	}
	n.Version = networkVersion
	text, err := json.Marshal(n)
	if err == nil && len(text) >= container.MaxInput {
		err = fmt.Errorf("they are too large: the limit is %d bytes", container.MaxInput)
	}
	if err == nil {
		err = s.replace(path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("store the network's options in %q: %w", string(s), err)
	}
	return nil
}

func (s networkStore) replace(path string, text []byte) error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(string(s), draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(text)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	return s.sync()
}

// remove succeeds also for a network that is not stored.
func (s networkStore) remove(id string) error {
	path, err := s.path(id)
	if err != nil {
		return err
	}
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return s.sync()
}

func (s networkStore) sync() error {
	dir, err := os.Open(string(s))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// removeDrafts clears up after a crash. One that stays does no harm.
func (s networkStore) removeDrafts() {
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			_ = os.Remove(filepath.Join(string(s), entry.Name()))
		}
	}
}
