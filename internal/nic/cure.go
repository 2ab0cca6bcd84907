package nic

import (
	"errors"

	"github.com/rdmatap/rdmatap/internal/log/quote"
)

// SettingError is an error that another value of a setting would cure. A command
// adds the flag for it, and a plugin the field.
type SettingError struct {
	Err     error
	Setting Key
	// Value is the value that the error speaks of, as a user would type it. It may be empty.
	Value string
}

func (e *SettingError) Error() string { return e.Err.Error() }

func (e *SettingError) Unwrap() error { return e.Err }

// Cure returns err, marked with the setting that cures it.
func Cure(err error, key Key, value string) error {
	return &SettingError{Err: err, Setting: key, Value: value}
}

// FlagFor names the flag that bears on an error, such as "--queues 4". It is empty if none does.
func FlagFor(err error) string {
	cause, ok := errors.AsType[*SettingError](err)
	if !ok {
		return ""
	}
	if setting, _ := Lookup(cause.Setting); !setting.HasFlag() {
		return ""
	} else if cause.Value == "" {
		return "--" + cause.Setting.Flag()
	}
	return "--" + cause.Setting.Flag() + " " + quote.ForShell(cause.Value)
}
