package nic

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/internal/log/quote"
)

// Traits say where a setting applies, and how it may change.
type Traits uint8

const (
	// OfNIC describes any NIC, and OfDaemon a daemon. `up` takes both.
	OfNIC Traits = 1 << iota
	OfDaemon
	// Live can change while the NIC runs.
	Live
	// confines holds the TAP's user back, and so stays until a command names another value.
	confines
)

// Setting is a row of [Settings].
type Setting struct {
	Key    Key
	traits Traits
	// In help, %s stands for the values that are allowed.
	help string
	// Default is for the help.
	Default string
	Field
}

// Is reports whether the setting has one of the traits.
func (s Setting) Is(traits Traits) bool { return s.traits&traits != 0 }

// HasFlag reports whether any command takes the setting.
func (s Setting) HasFlag() bool { return s.Is(OfNIC | OfDaemon) }

// Help describes the setting in a line.
func (s Setting) Help() string { return strings.Replace(s.help, "%s", s.allowed, 1) }

// Flag is the name of the key's flag, without its dashes.
func (k Key) Flag() string { return strings.ReplaceAll(string(k), "_", "-") }

// Lookup returns the row of a key.
func Lookup(key Key) (Setting, bool) {
	i := slices.IndexFunc(Settings, func(s Setting) bool { return s.Key == key })
	if i < 0 {
		return Setting{}, false
	}
	return Settings[i], true
}

func (s Setting) check(spec Spec) error {
	if err := s.validate(spec); err != nil {
		return Cure(fmt.Errorf("%s %.60q: %w", s.Key, s.Format(spec), err), s.Key, "")
	}
	return nil
}

// Flags lists the flags that give the Spec, each with its value and quoted for a shell.
func (s Spec) Flags() (flags []string) {
	for _, setting := range Settings {
		switch value := setting.Format(s); {
		case value == "" || !setting.HasFlag():
		case setting.IsSwitch():
			flags = append(flags, "--"+setting.Key.Flag())
		default:
			flags = append(flags, "--"+setting.Key.Flag()+" "+quote.ForShell(value))
		}
	}
	return flags
}

// Differences lists the settings in which two Specs differ.
func (s Spec) Differences(other Spec) (keys []Key) {
	if s.Parent != other.Parent {
		keys = append(keys, KeyParent)
	}
	for _, setting := range Settings {
		if setting.Format(s) != setting.Format(other) {
			keys = append(keys, setting.Key)
		}
	}
	return keys
}

// CheckLive refuses the settings that cannot change while a NIC runs.
func CheckLive(keys []Key) error {
	for _, key := range keys {
		if setting, known := Lookup(key); !known {
			return fmt.Errorf("the running daemon has no setting %.60q: replace it with a later release", key)
		} else if !setting.Is(Live) {
			return Cure(fmt.Errorf("the setting %.60q cannot change while the NIC runs: remove the NIC, and make it again", key), key, "")
		}
	}
	return nil
}

// With returns the Spec with the named settings taken from another.
func (s Spec) With(other Spec, named []Key) Spec {
	for _, setting := range Settings {
		if slices.Contains(named, setting.Key) {
			setting.assign(&s, other)
		}
	}
	return s
}

// WithFixed returns the Spec with another's Parent, and with all its settings that cannot change live.
func (s Spec) WithFixed(other Spec) Spec {
	s.Parent = other.Parent
	for _, setting := range Settings {
		if !setting.Is(Live) {
			setting.assign(&s, other)
		}
	}
	return s
}

// Confinement returns only those of the Spec's settings that hold the TAP's user back.
func (s Spec) Confinement() (limits Spec) {
	for _, setting := range Settings {
		if setting.Is(confines) {
			setting.assign(&limits, s)
		}
	}
	if limits.Trust != TrustOff {
		limits.Trust = ""
	}
	return limits
}

// IsConfined reports whether any setting holds the TAP's user back.
func (s Spec) IsConfined() bool { return len(s.Confinement().Flags()) != 0 }

// Says reports whether a command has given a setting. A zero value counts if its key is named.
func (s Spec) Says(key Key, named []Key) bool {
	setting, _ := Lookup(key)
	return setting.Format(s) != "" || slices.Contains(named, key)
}

// ConfinedAs returns the Spec with the confinement of a former one, as far as it says
// nothing of that. kept has only what was taken over.
func (s Spec) ConfinedAs(former Spec, named []Key) (confined, kept Spec) {
	limits := former.Confinement()
	silentOn := slices.DeleteFunc(limits.Differences(Spec{}), func(key Key) bool { return s.Says(key, named) })
	return s.With(limits, silentOn), kept.With(limits, silentOn)
}
