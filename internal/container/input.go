package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
)

// MaxInput is the size of the largest configuration that a plugin reads.
const MaxInput = 1 << 20

// ReadInput reads a configuration, and refuses one that is too large.
func ReadInput(from io.Reader) ([]byte, error) {
	input, err := io.ReadAll(io.LimitReader(from, MaxInput+1))
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	if len(input) > MaxInput {
		return nil, fmt.Errorf("the configuration is too large: the limit is %d bytes", MaxInput)
	}
	return input, nil
}

// Decode reads a configuration in JSON. If a value has the wrong type, the error
// names its field, and all other fields are filled in.
func Decode[T any](input []byte) (config T, err error) {
	err = json.Unmarshal(input, &config)
	var mismatch *json.UnmarshalTypeError
	switch {
	case errors.As(err, &mismatch) && mismatch.Field != "":
		return config, fmt.Errorf("field %q: got %.60s, want %s", mismatch.Field, mismatch.Value, describeType(mismatch.Type))
	case err != nil:
		return config, fmt.Errorf("decode the configuration: %w", err)
	}
	return config, nil
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	default:
		return "a whole number, 0 or more"
	}
}
