package declared

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// reader walks the library's syntax tree, since only that has the place of each key.
type reader struct {
	*File
	byName map[string]*NIC
	// headers has each table that has been opened, by its NIC.
	headers  map[*NIC]offset
	mistakes []error
	// sawUnknownKey has the keys listed, once.
	sawUnknownKey bool
}

const (
	rootKey = "nic"
	shape   = "each NIC is a table such as [nic.web0], with its settings below it"
)

// The depths of a key such as nic.web0.vlan.
const (
	rootDepth = 1 + iota
	nicDepth
	settingDepth
)

func (r *reader) refuse(at offset, err error) {
	r.mistakes = append(r.mistakes, r.mistake(r.lineAt(at), err))
}

func (r *reader) hasEnough() bool { return len(r.mistakes) >= maxMistakes }

func (r *reader) err() error {
	if r.hasEnough() {
		r.mistakes = append(r.mistakes[:maxMistakes], errors.New("there may be more mistakes"))
	}
	if r.sawUnknownKey {
		r.mistakes = append(r.mistakes, fmt.Errorf("the keys of a NIC are %s", strings.Join(Keys(), ", ")))
	}
	return errors.Join(r.mistakes...)
}

func (r *reader) readAll() {
	var parser unstable.Parser
	var table []string
	inGoodTable := true
	r.headers = map[*NIC]offset{}
	for parser.Reset(r.Text); !r.hasEnough() && parser.NextExpression(); {
		if node := parser.Expression(); node.Kind != unstable.KeyValue {
			table, inGoodTable = r.readHeader(node)
		} else if inGoodTable {
			r.readPair(table, node)
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		r.refuseSyntax(offset(parser.Range(syntax.Highlight).Offset), syntax.Message)
	}
	if len(r.mistakes) == 0 {
		r.checkTOML()
	}
}

// checkTOML leaves the rules that the syntax does not show to the library.
func (r *reader) checkTOML() {
	err := toml.Unmarshal(r.Text, new(map[string]any))
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		r.mistakes = append(r.mistakes, r.mistake(line, fmt.Errorf("%s: %s", strings.TrimPrefix(bad.Error(), "toml: "), syntaxCure)))
	} else if err != nil {
		r.mistakes = append(r.mistakes, fmt.Errorf("%s: %w", r.Path, err))
	}
}

// keyOf returns a key's parts after those of its table.
func keyOf(table []string, node *unstable.Node) (key []string, at offset) {
	key = slices.Clone(table)
	for parts := node.Key(); parts.Next() && len(key) <= settingDepth; {
		key, at = append(key, string(parts.Node().Data)), offset(parts.Node().Raw.Offset)
	}
	return key, at
}

func (r *reader) readHeader(node *unstable.Node) (table []string, ok bool) {
	table, at := keyOf(nil, node)
	switch {
	case node.Kind == unstable.ArrayTable:
		r.refuse(at, errors.New("there are no lists of tables: "+shape))
		return table, false
	case len(table) > nicDepth && table[0] == rootKey:
		r.refuse(at, fmt.Errorf("unknown table %.60q: %s; a name with a dot needs quotes, as in [nic.\"eth0.10\"]", strings.Join(table, "."), shape))
		return table, false
	}
	n, ok := r.nicOf(table, at)
	if first, doubled := r.headers[n]; doubled && n != nil {
		r.refuse(at, fmt.Errorf("the NIC %q is declared twice, first on line %d: rename or remove one", n.Spec.Name, r.lineAt(first)))
		return table, false
	}
	r.headers[n] = at
	return table, ok
}

// nicOf returns the NIC that a key belongs to, or nil for the root.
func (r *reader) nicOf(key []string, at offset) (n *NIC, ok bool) {
	if key[0] != rootKey {
		r.refuse(at, fmt.Errorf("unknown key %.60q: %s", strings.Join(key, "."), shape))
		return nil, false
	} else if len(key) == rootDepth {
		return nil, true
	}
	name := key[nicDepth-1]
	if n = r.byName[name]; n != nil {
		return n, true
	}
	n = &NIC{Spec: nic.Spec{Persist: true}, start: at, keys: map[nic.Key]offset{}}
	err := set(&n.Spec, nic.KeyName, name)
	if len(r.NICs) == nic.MaxNICs {
		err = fmt.Errorf("there are too many NICs: the limit is %d", nic.MaxNICs)
	}
	if err != nil {
		r.refuse(at, fmt.Errorf("NIC %.60q: %w", name, err))
		return nil, false
	}
	r.byName[name], r.NICs = n, append(r.NICs, n)
	return n, true
}

func (r *reader) readPair(table []string, pair *unstable.Node) {
	key, at := keyOf(table, pair)
	n, ok := r.nicOf(key, at)
	switch value := pair.Value(); {
	case !ok:
	case len(key) == settingDepth:
		r.readSetting(n, nic.Key(key[settingDepth-1]), at, value)
	case len(key) < settingDepth && value.Kind == unstable.InlineTable:
		for pairs := value.Children(); !r.hasEnough() && pairs.Next(); {
			r.readPair(key, pairs.Node())
		}
	default:
		r.refuse(at, fmt.Errorf("unknown key %.60q: %s", strings.Join(key, "."), shape))
	}
}

func (r *reader) readSetting(n *NIC, key nic.Key, at offset, value *unstable.Node) {
	err := checkKey(key)
	r.sawUnknownKey = r.sawUnknownKey || errors.Is(err, errUnknownKey)
	if first, doubled := n.keys[key]; doubled {
		err = fmt.Errorf("the key %s is given twice, first on line %d: keep one, with a list if it takes several values", key, r.lineAt(first))
	} else if err == nil {
		n.keys[key] = at
		err = setFromTOML(&n.Spec, key, value)
	}
	if err != nil {
		r.refuse(at, fmt.Errorf("NIC %q: %w", n.Spec.Name, err))
	}
}
