// Package declared reads the file that declares the NICs of `rdmatap serve`.
package declared

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/misnamed"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// DefaultPath is the file that `serve` applies unless it is given another.
const DefaultPath = "/etc/rdmatap/nics.toml"

// MaxSize is that of the largest file, in bytes.
const MaxSize = 1 << 20

// maxMistakes is how many a file's error lists.
const maxMistakes = 20

// File is one without mistakes.
type File struct {
	Path string
	// Text is in UTF-8, however the file was saved.
	Text []byte
	// NICs are in the file's order.
	NICs []*NIC
}

// NIC is one table of a file.
type NIC struct {
	Spec nic.Spec
	// start and keys are where the table and each of its keys are in the text.
	start offset
	keys  map[nic.Key]offset
}

type offset uint32

// Read reads a file. Its error names each mistake with its line. It is [fs.ErrNotExist]
// only if nothing suggests that a file was meant to be there.
func Read(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the declared NICs: %w", whyUnopened(path, err))
	}
	defer file.Close()
	saved, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the declared NICs: %w", err)
	} else if len(saved) > MaxSize {
		return nil, fmt.Errorf("%s is too large: the limit is 1 MiB (%d bytes)", path, MaxSize)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), saved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w: save it as UTF-8", path, err)
	}
	return Parse(path, text)
}

// whyUnopened gives the cure for a missing file, which a listing may seem to show.
func whyUnopened(path string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if target, linkErr := os.Readlink(path); linkErr == nil {
		return fmt.Errorf("%s leads to no file: it is a link to %q, so put the file there, or mend the link", path, target)
	}
	return cmp.Or(misnamed.Check(path), fmt.Errorf("%w: write that file, or name another", err))
}

// Parse is [Read] for the Text of a file.
func Parse(path string, text []byte) (*File, error) {
	r := &reader{File: &File{Path: path, Text: text}, byName: map[string]*NIC{}}
	if r.readAll(); len(r.mistakes) == 0 {
		r.checkEach()
	}
	if len(r.mistakes) != 0 {
		return nil, r.err()
	}
	return r.File, nil
}

// Blame gives an error about a NIC its place: the line of the setting that cures it, or
// else that of the NIC.
func (f *File) Blame(n *NIC, err error) error {
	at := n.start
	if cause, ok := errors.AsType[*nic.SettingError](err); ok && n.keys[cause.Setting] != 0 {
		at = n.keys[cause.Setting]
		err = fmt.Errorf("%s: %w", cause.Setting, err)
	}
	return f.mistake(f.lineAt(at), fmt.Errorf("NIC %q: %w", n.Spec.Name, err))
}

// mistake does not wrap its cause, whose cure would be told as a flag.
func (f *File) mistake(line int, cause error) error {
	return fmt.Errorf("%s:%d: %s", f.Path, line, cause.Error())
}

func (f *File) lineAt(at offset) int { return 1 + bytes.Count(f.Text[:at], []byte("\n")) }

// MakeNamespaces makes each named network namespace that does not exist yet.
func (f *File) MakeNamespaces() error {
	var errs []error
	for _, n := range f.NICs {
		if err := namespace.Given(n.Spec.Namespace).Make(); err != nil {
			errs = append(errs, f.Blame(n, nic.Cure(err, nic.KeyNamespace, "")))
		}
	}
	return errors.Join(errs[:min(len(errs), maxMistakes)]...)
}

// Named returns nil if the file has no NIC of that name.
func (f *File) Named(name string) *NIC {
	if i := slices.IndexFunc(f.NICs, func(n *NIC) bool { return n.Spec.Name == name }); i >= 0 {
		return f.NICs[i]
	}
	return nil
}
