package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// field is one member of a JSON object in the configuration.
type field struct {
	// key is as it was written, and path leads to its object, such as "runtimeConfig.".
	key, path string
	value     json.RawMessage
}

// fieldsOf lists an object's fields, and refuses a key that has two values. Keys count
// in any case, as they do for every plugin that is written in Go.
func fieldsOf(object json.RawMessage, path string) ([]field, error) {
	var fields []field
	seen := map[string]field{}
	decoder := json.NewDecoder(bytes.NewReader(object))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, badField(strings.TrimSuffix(path, "."), fmt.Errorf("got %.60s, want an object", object))
	}
	for decoder.More() {
		key, err := decoder.Token()
		f := field{key: fmt.Sprint(key), path: path}
		if err == nil {
			err = decoder.Decode(&f.value)
		}
		if err != nil {
			return nil, f.refuse(err)
		}
		first, doubled := seen[strings.ToLower(f.key)]
		switch {
		case !doubled:
			seen[strings.ToLower(f.key)], fields = f, append(fields, f)
		case !bytes.Equal(first.value, f.value) && !f.isComment():
			return nil, f.refuse(fmt.Errorf("it is given twice, first as %.60q: remove one", first.key))
		}
	}
	return fields, nil
}

// fields lists those of a value that is an object, or null.
func (f field) fields() ([]field, error) {
	if f.isNull() {
		return nil, nil
	}
	return fieldsOf(f.value, f.name()+".")
}

func (f field) name() string { return f.path + f.key }

func (f field) refuse(err error) error { return badField(f.name(), err) }

// is reports whether the field has one of the keys.
func (f field) is(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, f.key) })
}

// isComment knows the keys that people use since JSON has no comments.
func (f field) isComment() bool {
	return f.is("comment", "description") || strings.IndexAny(f.key, "_#/") == 0
}

func (f field) isNull() bool { return string(f.value) == "null" }

// isZero reports whether the value is what a generator writes for a field that was not set.
func (f field) isZero() bool {
	var compact bytes.Buffer
	return json.Compact(&compact, f.value) == nil && slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, compact.String())
}

// text returns a string, a number or a boolean as it would be typed after a flag.
func (f field) text() (text string, err error) {
	switch f.value[0] {
	case '[', '{', 'n':
		return "", fmt.Errorf("got %.60s, want a string, a number, true or false", f.value)
	case '"':
		err = json.Unmarshal(f.value, &text)
		return text, err
	}
	if text = string(f.value); strings.ContainsAny(text, ".eE") {
		return nic.FloatAsText(text), nil
	}
	return text, nil
}

// texts returns a list of strings, or a single one.
func (f field) texts() ([]string, error) {
	list := f.value
	if list[0] == '"' {
		list = slices.Concat([]byte("["), list, []byte("]"))
	}
	var texts []string
	if json.Unmarshal(list, &texts) != nil {
		return nil, fmt.Errorf("got %.60s, want a string or a list of strings", f.value)
	}
	return texts, nil
}

// says reports whether the value is one of the words, in any case.
func (f field) says(words ...string) bool {
	text, err := f.text()
	return err == nil && slices.Contains(words, strings.ToLower(text))
}

// errUnknown is the start of the refusal of a key that no plugin is known to have.
var errUnknown = errors.New("there is no such field")

// refuseAsUnknown names the key that was probably meant, or else all of them.
func (f field) refuseAsUnknown(known []string) error {
	if err := nic.CheckCharacters(f.key); err != nil {
		return f.refuse(fmt.Errorf("%w: %w", errUnknown, err))
	}
	bare := strings.NewReplacer("_", "", "-", "", " ", "").Replace
	for _, key := range known {
		if strings.EqualFold(bare(key), bare(f.key)) {
			return f.refuse(fmt.Errorf("%w: write %q", errUnknown, key))
		}
	}
	return f.refuse(fmt.Errorf("%w: use one of %s", errUnknown, strings.Join(known, ", ")))
}
