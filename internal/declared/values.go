package declared

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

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
	texts := make([]string, len(items))
	for i, item := range items {
		var err error
		if texts[i], err = asTyped(item, setting); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	if err := nic.CheckItems(texts); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	for _, text := range texts {
		if err := set(spec, key, text); err != nil {
			return fmt.Errorf("%s = %.60q: %w", key, text, err)
		}
	}
	return nil
}

// asTyped writes a value as its flag would take it. A name that looks like a number, such as 1.10, stays as it is written.
func asTyped(value *unstable.Node, setting nic.Setting) (string, error) {
	text := string(value.Data)
	switch {
	case value.Kind == unstable.String, value.Kind == unstable.Bool && setting.IsSwitch():
		return text, nil
	case value.Kind == unstable.Integer && setting.IsNumber():
		if number, err := strconv.ParseInt(text, 0, 64); err == nil {
			text = strconv.FormatInt(number, 10)
		}
		return text, nil
	case value.Kind == unstable.Float && setting.IsNumber():
		return nic.FloatAsText(text), nil
	case value.Kind == unstable.Integer, value.Kind == unstable.Float:
		return text, nil
	case setting.IsSwitch():
		return "", errors.New("give true or false")
	case setting.Words != nil:
		return "", fmt.Errorf("give a word in quotes: %s", strings.Join(setting.Words, ", "))
	case setting.IsList:
		return "", errors.New("give a text in quotes, or a list of those")
	}
	return "", errors.New("give one number, or one text in quotes")
}

// unexpanded matches a variable, a template's placeholder, and a second pair of quotes.
var unexpanded = regexp.MustCompile(`\$[{(A-Za-z_]|\{\{|^["'].*["']$`)

// set parses a value with the table of settings, and refuses what a file cannot mean.
func set(spec *nic.Spec, key nic.Key, text string) error {
	switch {
	case text == "":
		return errors.New("it cannot be empty: give a value, or leave the key out")
	case unexpanded.MatchString(text):
		return errors.New("no shell or template reads this file: write the value itself, in one pair of quotes")
	case key == nic.KeyParent:
		spec.Parent = text
		return cmp.Or(nic.CheckCharacters(text), checkParent(text))
	case key == nic.KeyName && spec.Name != "" && spec.Name != text:
		return errors.New("a NIC has the name of its table: rename that, or give ifname for the link")
	}
	if key == nic.KeyVhostUser && !filepath.IsAbs(text) {
		return errors.New("give an absolute path")
	}
	setting, _ := nic.Lookup(key)
	switch err := setting.ParseSaved(spec, text); {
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
	}
	return nil
}
