// Package unitfile checks the NAME.conf or serve.env of a systemd unit.
//
// systemd reads the file and makes the command line, so a file means what it always has. But
// systemd passes over all that it does not understand. This package reads the file again, and
// refuses it if the command line lacks something that it asks for.
package unitfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/rdmatap/rdmatap/internal/misnamed"
)

// The units set these to their own name, and to the path of their file.
const (
	UnitVariable = "RDMATAP_UNIT"
	PathVariable = "RDMATAP_UNIT_FILE"
)

const (
	parentKey  = "PARENT"
	optionsKey = "OPTIONS"
	// maxSize is the most that any version of systemd reads (READ_FULL_BYTES_MAX).
	maxSize     = 64 << 20
	maxWarnings = 10
)

// File is a unit's file, as far as it has been checked.
type File struct {
	// Warnings name what has no effect and does not seem to bear on the NIC, and values that may be misread.
	Warnings []string

	path    string
	command Command
	// properties are the unit's with its drop-ins, or "" if systemd does not tell.
	properties func() string
	// last has the assignment that counts, for each variable.
	last map[string]statement
}

// Check checks the file that the environment names, if it names one. An error has the line,
// the key and the cure.
func Check(command Command) (*File, error) {
	f := &File{path: os.Getenv(PathVariable), command: command, properties: sync.OnceValue(unitProperties), last: map[string]statement{}}
	if f.path == "" {
		return f, nil
	}
	err := f.check()
	if (err != nil || len(f.Warnings) > 0) && f.properties() != "" && !strings.Contains(f.properties(), "\nEnvironmentFiles="+f.path+" ") {
		return &File{}, nil // A drop-in has the unit read another file.
	}
	return f, err
}

// unitProperties is asked only about a file that looks wrong.
func unitProperties() string {
	unit := os.Getenv(UnitVariable)
	if unit == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "systemctl", "show", "--", unit).Output() // Without them, the packaged unit is assumed.
	return string(output)
}

// Locate adds to a mistake in the command line where in the file it comes from.
func (f *File) Locate(err error) error {
	s, found := f.last[optionsKey]
	if parent, given := f.last[parentKey]; given && (!found || strings.HasPrefix(err.Error(), fmt.Sprintf("%q", os.Getenv(parentKey)))) {
		s, found = parent, true
	}
	if !found {
		return err
	}
	return f.at(s, err)
}

func (f *File) at(s statement, err error) error {
	if s.isVariable() {
		return fmt.Errorf("%s:%d: %.60s: %w", f.path, s.line, s.key, err)
	}
	return fmt.Errorf("%s:%d: %.60q: %w", f.path, s.line, s, err)
}

func (f *File) warn(err error) {
	if len(f.Warnings) < maxWarnings {
		f.Warnings = append(f.Warnings, err.Error())
	}
}

func (f *File) check() error {
	text, err := f.read()
	if err != nil {
		return err
	}
	for s := range statements(text) {
		if err := f.checkStatement(s); err != nil {
			return f.at(s, err)
		}
	}
	for _, key := range []string{parentKey, optionsKey} {
		if s, found := f.last[key]; found {
			if err := f.checkOwn(s); err != nil {
				return f.at(s, err)
			}
		}
	}
	if f.command.NeedsParent && len(f.command.Args) > 0 && f.command.Args[0] == "" {
		return fmt.Errorf("%s: %s is missing or empty: name the port, as in %[2]s=eth0", f.path, parentKey)
	}
	return nil
}

func (f *File) read() (string, error) {
	var content []byte
	info, err := os.Stat(f.path)
	switch {
	case err != nil:
	case info.IsDir():
		return "", fmt.Errorf("%s is a directory: put a file in its place", f.path)
	case info.Size() > maxSize:
		return "", fmt.Errorf("%s is larger than the %d MiB that systemd reads: shorten it", f.path, maxSize>>20)
	case info.Mode().IsRegular():
		content, err = os.ReadFile(f.path)
	}
	if _, linkErr := os.Lstat(f.path); errors.Is(linkErr, fs.ErrNotExist) {
		nearMiss := misnamed.Check(f.path)
		if f.command.NeedsParent {
			return "", cmp.Or(nearMiss, fmt.Errorf("%s does not exist: make it, with %s and %s", f.path, parentKey, optionsKey))
		} else if nearMiss != nil {
			f.warn(nearMiss)
		}
	} else if err != nil {
		// systemd can read more than the unit may.
		f.warn(fmt.Errorf("%w, so it is not checked: let root own it, and keep it outside /home and /root", err))
	}
	text := string(content)
	if before, _, found := strings.Cut(text, "\x00"); found {
		return "", fmt.Errorf("%s:%d: a NUL byte, as in UTF-16, keeps systemd from reading %s: save the file as UTF-8", f.path, countLines(before)+1, optionsKey)
	}
	return text, nil
}

func (f *File) isOwn(key string) bool {
	return key == optionsKey || key == parentKey && f.command.NeedsParent
}

func (f *File) checkStatement(s statement) error {
	if s.assigns && s.comment == "" && !utf8.ValidString(s.String()) {
		return errors.New("this is not UTF-8, so systemd passes over the whole file: save it as UTF-8")
	}
	if flagLike.MatchString(s.key) && disabledAssignment.MatchString(s.comment) {
		return nil
	}
	if inside := ownKeyInside.FindStringSubmatch(s.value); inside != nil && s.isVariable() {
		return fmt.Errorf("%s has become part of this value: give it a line of its own, and close the quote or remove the backslash before it", inside[1])
	}
	if !s.isVariable() {
		return f.passedOver(s, f.whyNoVariable(s))
	}
	if _, arrived := os.LookupEnv(s.key); s.comment != "" && (!arrived || f.isOwn(s.key) && !f.command.has(s.value)) {
		return f.passedOver(s, "systemd takes this line for more of the comment before it: remove the backslash that ends the comment")
	}
	earlier, repeated := f.last[s.key]
	if f.isOwn(s.key) || readVariable.MatchString(s.key) {
		f.last[s.key] = s
	}
	switch {
	case repeated && plain(earlier.value) != plain(s.value) && !f.command.has(earlier.value):
		err := fmt.Errorf("this replaces the %s of line %d, which is lost: set it once, with all that it is to have", s.key, earlier.line)
		if f.isOwn(s.key) {
			return err
		}
		f.warn(f.at(s, err))
	case f.isOwn(s.key):
	case readVariable.MatchString(s.key) && !f.command.lacks(s):
	case !f.unitUses(s.key):
		return f.passedOver(s, f.whyUnread(s))
	}
	return nil
}

// passedOver refuses a statement that has no effect, or only warns if no setting is lost by that.
func (f *File) passedOver(s statement, why string) error {
	err := errors.New(why)
	if f.command.lacks(s) {
		return err
	}
	f.warn(f.at(s, err))
	return nil
}

// unitUses reports whether a drop-in has a command that names the variable.
func (f *File) unitUses(key string) bool {
	return strings.Contains(f.properties(), key) && regexp.MustCompile(`(?m)^Exec.*\$\{?`+key+`\b`).MatchString(f.properties())
}

func (f *File) whyNoVariable(s statement) string {
	const passed = "systemd passes over this line: "
	switch visible := strings.TrimFunc(s.key, isInvisible); {
	case flagLike.MatchString(s.key) && !strings.HasPrefix(s.key, optionsKey):
		return passed + "put it on the line of OPTIONS, or end the line before it with a backslash, which no space or carriage return may follow"
	case s.assigns && visible != s.key:
		return passed + "remove the byte order mark or the invisible character beside the key"
	case s.assigns && strings.HasPrefix(s.key, "export"):
		return passed + `remove "export"`
	case s.assigns && strings.HasSuffix(s.key, "+"):
		return passed + "it cannot add to a value, so put all of that on one line"
	}
	return passed + "write KEY=value, as in OPTIONS=--log-level info, or begin a comment with #"
}

func (f *File) whyUnread(s statement) string {
	const unread = "rdmatap does not read this key"
	switch meaning := f.command.meaningOf(s.key); {
	case flagLike.MatchString(s.value), meaning == optionsKey:
		return "flags count only in OPTIONS: move them there"
	case meaning == "":
		return unread + ": give settings as flags in OPTIONS"
	case meaning == parentKey && f.command.NeedsParent:
		return unread + ": name the port in PARENT"
	case f.command.Flags.Lookup(meaning) != nil:
		return fmt.Sprintf("%s: give --%s in OPTIONS, and remove this line", unread, meaning)
	}
	return unread + " here: remove it, and give each NIC its port and settings with `rdmatap add`"
}

// checkOwn checks the PARENT or OPTIONS that counts.
func (f *File) checkOwn(s statement) error {
	if _, arrived := os.LookupEnv(s.key); !arrived && plain(s.value) != "" {
		return errors.New("systemd has not passed it on: look for control characters, and for more text than systemd reads")
	}
	if err := f.command.checkWords(s.value); err != nil {
		return err
	}
	for _, doubt := range f.command.doubts(s) {
		f.warn(f.at(s, doubt))
	}
	if s.key != optionsKey {
		return nil
	}
	return f.command.checkFlags(s.value)
}
