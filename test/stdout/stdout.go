// Package stdout lets a test read what an example prints, where that cannot have an
// Output comment because it needs a card or a namespace of its own.
package stdout

import (
	"os"
	"path/filepath"
	"testing"
)

// Capture replaces os.Stdout until the test ends, so the test must have the process
// to itself. printed returns all that has been written so far.
func Capture(t *testing.T) (printed func() string) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	former := os.Stdout
	os.Stdout = file
	t.Cleanup(func() {
		os.Stdout = former
		file.Close()
	})
	return func() string {
		text, err := os.ReadFile(file.Name())
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
}
