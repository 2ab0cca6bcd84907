package unitfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Command is the command line that systemd has made of the file.
type Command struct {
	// Flags are those that it takes. Their values are left alone.
	Flags *pflag.FlagSet
	// Args are the words after the command's name.
	Args        []string
	NeedsParent bool
}

// has reports whether all the flags in a value are on the command line, by whatever way.
func (c Command) has(value string) bool {
	line := " " + plain(strings.Join(c.Args, " ")) + " "
	for flag := range strings.SplitSeq(strings.ReplaceAll(plain(value), " --", "\n--"), "\n") {
		if flag != "" && !strings.Contains(line, " "+flag+" ") {
			return false
		}
	}
	return true
}

// Few flags refuse any text, so these would end as a port or a namespace that is waited for in vain.
var strayText = []struct {
	pattern *regexp.Regexp
	cure    string
}{
	{regexp.MustCompile(`(^|^--[\w-]+=|/)\$[{(A-Za-z_]`), "no shell reads this file, so write the value itself"},
	{regexp.MustCompile(`(^|^--[\w-]+=)[\x{2018}-\x{201f}]`), "use plain quotes, or none"},
	{regexp.MustCompile(`\S[\s\p{Z}]+(--|[\x{2010}-\x{2015}])\pL`), "several words have come as one, so close or remove the quotes, and use plain spaces"},
}

// checkWords refuses what a value has left on the command line that cannot have been meant.
func (c Command) checkWords(value string) error {
	for _, arg := range c.Args {
		for _, stray := range strayText {
			if stray.pattern.MatchString(arg) && strings.Contains(plain(value), plain(arg)) {
				return fmt.Errorf("%.60q: %s", arg, stray.cure)
			}
		}
	}
	return nil
}

// checkFlags refuses a flag of options that would have no effect, or would end the unit.
func (c Command) checkFlags(options string) (err error) {
	words := strings.Fields(plain(options))
	earlier := map[string][]string{}
	// What does not parse is for the command to report.
	_ = c.Flags.ParseAll(c.Args, func(flag *pflag.Flag, value string) error {
		name := "--" + flag.Name
		first := slices.Index(words, name)
		switch {
		case first < 0:
		case flag.Name == "help", flag.Name == "detach" && value == flag.NoOptDefVal:
			err = fmt.Errorf("%s would end the unit at once: remove it", name)
		case first == len(words)-1 && flag.NoOptDefVal == "" && strings.HasPrefix(value, "--"):
			err = fmt.Errorf("%s has no value, and would take the unit's next flag for one: give it one", name)
		// Otherwise a drop-in may have meant to give a default, or to overrule the file.
		case flag.Name == nic.KeyName.Flag(), slices.Contains(words[first+1:], name):
			for _, before := range earlier[name] {
				if !undoes(flag.Name, before, value) {
					continue
				}
				if err = fmt.Errorf("%s %.60q is undone by %[1]s %.60[3]q: give it once", name, before, value); flag.Name == nic.KeyName.Flag() {
					err = fmt.Errorf("%s %.60q has no effect, since the unit names the NIC: remove it, or rename the file", name, before)
				}
			}
			earlier[name] = append(earlier[name], value)
		}
		return err
	})
	return err
}

// doubts lists the values of PARENT or OPTIONS that may mean something else to their author. Units
// have run with such values, so they are not refused.
func (c Command) doubts(s statement) (all []error) {
	if s.key == parentKey {
		if err := nic.CheckCharacters(plain(s.value)); err != nil {
			all = append(all, fmt.Errorf("%.60q: %w", plain(s.value), err))
		}
		return all
	}
	// What does not parse is for the command to report.
	_ = c.Flags.ParseAll(c.Args, func(flag *pflag.Flag, value string) error {
		setting, known := settingOf(flag.Name)
		if known && strings.Contains(plain(s.value), plain(value)) && setting.Parse(new(nic.Spec), value) == nil {
			if err := setting.ParseSaved(new(nic.Spec), value); err != nil {
				all = append(all, fmt.Errorf("--%s %.60q: %w", flag.Name, value, err))
			}
		}
		return nil
	})
	return all
}

func settingOf(flag string) (nic.Setting, bool) {
	return nic.Lookup(nic.Key(strings.ReplaceAll(flag, "-", "_")))
}

// undoes reports whether nothing is left of a flag's first value after its second.
func undoes(flag, first, second string) bool {
	setting, known := settingOf(flag)
	if !known {
		return first != second
	}
	after := func(values ...string) string {
		var spec nic.Spec
		for _, value := range values {
			_ = setting.Parse(&spec, value) // The command reports a bad value.
		}
		return setting.Format(spec)
	}
	return after(first) != "" && after(first) != after(second) && after(first, second) == after(second)
}
