package declared

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// maxItems is the length of the longest list.
const maxItems = 1024

var errUnknownKey = errors.New("unknown key")

// Keys lists those of a NIC's table. It may also repeat name and persist, as `show --json` does.
func Keys() []string {
	keys := []string{string(nic.KeyParent)}
	for _, setting := range nic.Settings {
		if setting.Is(nic.OfNIC) && setting.Key != nic.KeyName && setting.Key != nic.KeyPersist {
			keys = append(keys, string(setting.Key))
		}
	}
	return keys
}

func checkKey(key nic.Key) error {
	meant := nic.Key(strings.ReplaceAll(strings.ToLower(strings.TrimLeft(string(key), "-")), "-", "_"))
	switch setting, _ := nic.Lookup(meant); {
	case !setting.Is(nic.OfNIC) && setting.Is(nic.OfDaemon):
		return fmt.Errorf("%s is no setting of one NIC: give --%s to `rdmatap serve`", key, meant.Flag())
	case !setting.Is(nic.OfNIC) && meant != nic.KeyParent:
		return fmt.Errorf("%w %+.60q", errUnknownKey, key)
	case meant != key:
		return fmt.Errorf("unknown key %q: write %s", key, meant)
	}
	return nil
}

func setFromTOML(spec *nic.Spec, key nic.Key, value *unstable.Node) error {
	setting, _ := nic.Lookup(key)
	items := []*unstable.Node{value}
	if value.Kind == unstable.Array && setting.IsList {
		items = nil
		for each := value.Children(); each.Next(); {
			items = append(items, each.Node())
		}
	}
	if len(items) > maxItems {
		return fmt.Errorf("%s: the list is too long: the limit is %d", key, maxItems)
	}
	for _, item := range items {
		text, err := asTyped(item, setting)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		if len(items) > 1 && strings.EqualFold(text, "none") {
			return fmt.Errorf("%s: none cannot stand beside other values: leave it out", key)
		}
		if err := set(spec, key, text); err != nil {
			return fmt.Errorf("%s = %.60q: %w", key, text, err)
		}
	}
	return nil
}

// asTyped writes a value as its flag would take it.
func asTyped(value *unstable.Node, setting nic.Setting) (string, error) {
	text := string(value.Data)
	switch {
	case value.Kind == unstable.String, value.Kind == unstable.Bool && setting.IsSwitch():
		return text, nil
	case value.Kind == unstable.Integer:
		if number, err := strconv.ParseInt(text, 0, 64); err == nil {
			text = strconv.FormatInt(number, 10)
		}
		return text, nil
	case value.Kind == unstable.Float:
		number, _ := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64) // What is too large becomes infinite, which no setting takes.
		return strconv.FormatFloat(number, 'f', -1, 64), nil
	case setting.IsSwitch():
		return "", errors.New("give true or false")
	case setting.Words != nil:
		return "", fmt.Errorf("give a word in quotes: %s", strings.Join(setting.Words, ", "))
	case setting.IsList:
		return "", errors.New("give a text in quotes, or a list of those")
	}
	return "", errors.New("give one number, or one text in quotes")
}

// set parses a value with the table of settings, and refuses what a file cannot mean.
func set(spec *nic.Spec, key nic.Key, text string) error {
	switch {
	case text == "":
		return errors.New("it cannot be empty: give a value, or leave the key out")
	case strings.ContainsRune(text, utf8.RuneError):
		return errors.New("it is not in UTF-8: save the file so")
	case key == nic.KeyParent:
		spec.Parent = text
		return checkParent(text)
	case key == nic.KeyName && spec.Name != "" && spec.Name != text:
		return errors.New("a NIC has the name of its table: rename that, or give ifname for the link")
	}
	if key == nic.KeyVhostUser && !filepath.IsAbs(text) {
		return errors.New("give an absolute path")
	}
	setting, _ := nic.Lookup(key)
	switch err := setting.Parse(spec, text); {
	case err != nil && setting.IsSwitch():
		return errors.New("give true or false")
	case err != nil:
		return err
	case !spec.Persist:
		return errors.New("a NIC of `rdmatap serve` always persists: leave the key out")
	case key == nic.KeyNamespace:
		return checkNamespace(text)
	}
	return nil
}

// checkParent refuses what no port can be called, since a NIC would wait for it for ever.
func checkParent(text string) error {
	const longestAltName = 127
	if len(text) > longestAltName || strings.ContainsAny(text, ",*?[/\x00") || len(strings.Fields(text)) != 1 || text != strings.TrimSpace(text) {
		return errors.New("that is no port: give one interface, verbs device or PCI address")
	}
	return nil
}

// checkNamespace refuses what would lead to a stranger's namespace after a reboot, or in another process.
func checkNamespace(text string) error {
	path := filepath.Clean(text)
	switch {
	case strings.Trim(text, "0123456789") == "", strings.HasPrefix(path, "/proc/"), strings.HasPrefix(path, "/dev/fd/"):
		return fmt.Errorf("after a reboot that process is another: give a name, as `ip netns attach` does; for a name of digits, write %s/NAME", namespace.NamedDir)
	case strings.Contains(text, "/") && !filepath.IsAbs(text):
		return errors.New("give a name, or an absolute path")
	case strings.TrimSpace(text) != text:
		return errors.New("leave out the white space around it")
	}
	return nil
}
