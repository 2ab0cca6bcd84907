// Package misnamed finds a file that was saved under nearly the right name.
package misnamed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Check is for a path that does not exist. It fails if an editor has put the file beside it, as Notepad
// does by adding .txt. A backup or a file that was put aside, such as NAME~ or NAME.off, is no such file.
func Check(path string) error {
	dir, name := filepath.Split(path)
	lower := strings.ToLower(name)
	ending := filepath.Ext(lower)
	near := []string{lower, lower + ".txt", lower + ending, strings.TrimSuffix(lower, ending) + ".txt"}
	entries, _ := os.ReadDir(filepath.Dir(path)) // Then nothing is known to be there.
	for _, entry := range entries {
		if entry.Name() != name && slices.Contains(near, strings.ToLower(strings.TrimSpace(entry.Name()))) {
			return fmt.Errorf("%s does not exist, and %q is not read in its place: rename that", path, dir+entry.Name())
		}
	}
	return nil
}
