package daemonset

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// pluginName is the "type" of a CNI configuration, and podman's name for the driver.
const pluginName = "rdmatap"

// Install copies this program into a runtime's plugin directory. It replaces an
// earlier one in one step, since the runtime may call the plugin at any moment.
func Install(dir string) error {
	err := install(dir)
	if err != nil {
		return fmt.Errorf("install the plugin in %q: %w", dir, err)
	}
	return nil
}

func install(dir string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	err = os.MkdirAll(dir, 0o755)
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, "."+pluginName)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, self)
	err = errors.Join(err, draft.Chmod(0o755))
	// After a power cut, DEL runs before the pod has installed the plugin again.
	err = errors.Join(err, draft.Sync())
	err = errors.Join(err, draft.Close())
	if err != nil {
		return err
	}
	return os.Rename(draft.Name(), filepath.Join(dir, pluginName))
}
