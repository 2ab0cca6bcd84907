package nic

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Field reads, checks and writes one field of a [Spec].
type Field struct {
	// Placeholder stands for the value in the help.
	Placeholder string
	// Words are the values that it takes, if they can be listed.
	Words []string
	// IsList is set if it takes several values.
	IsList bool
	// Parse sets the field as a user has typed it. A list grows.
	Parse func(s *Spec, text string) error
	// Format writes what Parse reads. It is empty for the zero value.
	Format func(Spec) string

	allowed  string
	validate func(Spec) error
	assign   func(to *Spec, from Spec)
}

// SwitchPlaceholder is that of a field that is on or off. pflag knows it by that word.
const SwitchPlaceholder = "bool"

const (
	numberPlaceholder = "N"
	ratePlaceholder   = "RATE"
)

// IsNumber reports whether the value is one number, with a unit or without.
func (f Field) IsNumber() bool {
	return f.Placeholder == numberPlaceholder || f.Placeholder == ratePlaceholder
}

// IsSwitch reports whether the flag needs no value.
func (f Field) IsSwitch() bool { return f.Placeholder == SwitchPlaceholder }

// newField makes the Field that at points to. parse also gets the value so far. check,
// which may be nil, is not asked about the zero value.
func newField[T any](placeholder string, at func(*Spec) *T, parse func(T, string) (T, error), format func(T) string, check func(T) error) Field {
	isZero := func(s Spec) bool {
		value := reflect.ValueOf(*at(&s))
		return value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0
	}
	f := Field{Placeholder: placeholder, assign: func(to *Spec, from Spec) { *at(to) = *at(&from) }}
	f.Format = func(s Spec) string {
		if isZero(s) {
			return ""
		}
		return format(*at(&s))
	}
	f.validate = func(s Spec) error {
		if check == nil || isZero(s) {
			return nil
		}
		return check(*at(&s))
	}
	f.Parse = func(s *Spec, text string) (err error) {
		if *at(s), err = parse(*at(s), text); err != nil {
			return withStrayCharacter(err, text)
		}
		return f.validate(*s)
	}
	return f
}

// withStrayCharacter explains the refusal of a value that looks right.
func withStrayCharacter(err error, text string) error {
	if stray := CheckCharacters(strings.Join(strings.Fields(text), "")); stray != nil {
		return fmt.Errorf("%w; %w", err, stray)
	}
	return err
}

// replacing adapts a parser whose result takes the place of the value so far.
func replacing[T any](parse func(string) (T, error)) func(T, string) (T, error) {
	return func(_ T, text string) (T, error) { return parse(text) }
}

func sprint[T any](value T) string { return fmt.Sprint(value) }

func withCommas[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ",")
}

func text(placeholder string, at func(*Spec) *string, parse func(string) (string, error), check func(string) error) Field {
	return newField(placeholder, at, replacing(parse), sprint, check)
}

func toggle(at func(*Spec) *bool) Field {
	return newField(SwitchPlaceholder, at, replacing(ParseSwitch), sprint, nil)
}

func rate(at func(*Spec) *uint64) Field {
	return newField(ratePlaceholder, at, replacing(parseRate), RateInWords, nil)
}

func number(at func(*Spec) *int, allowed Limits) Field {
	f := newField(numberPlaceholder, at, replacing(allowed.Parse), strconv.Itoa, allowed.check)
	f.allowed = allowed.String()
	return f
}

func cpuList(at func(*Spec) *[]int) Field {
	f := newField("LIST", at, replacing(parseCPUs), withCommas, eachOf(cpuLimits.check))
	f.allowed = cpuLimits.String()
	return f
}

func eachOf[T any](check func(T) error) func([]T) error {
	return func(items []T) error {
		for _, item := range items {
			if err := check(item); err != nil {
				return err
			}
		}
		return nil
	}
}

// list takes several items with commas between them, and "none" for an empty list.
func list[T any](placeholder string, at func(*Spec) *[]T, parseItem func(string) (T, error), check func([]T) error) Field {
	parse := func(items []T, text string) ([]T, error) {
		if asWord(text) == "none" {
			return nil, nil
		}
		for text := range strings.SplitSeq(text, ",") {
			item, err := parseItem(strings.TrimSpace(text))
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
	f := newField(placeholder, at, parse, withCommas, check)
	f.IsList = true
	return f
}

func asWord(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func oneOf[T ~string](words []T) func(T) error {
	return func(word T) error {
		if !slices.Contains(words, word) {
			return errors.New("use " + strings.ReplaceAll(withCommas(words), ",", ", "))
		}
		return nil
	}
}

func (f Field) offering(words string) Field {
	f.Words = strings.Split(words, ",")
	f.allowed = strings.Join(f.Words, ", ")
	return f
}

func choice[T ~string](at func(*Spec) *T, words ...T) Field {
	parse := func(text string) (T, error) { return T(asWord(text)), oneOf(words)(T(asWord(text))) }
	return newField("WORD", at, replacing(parse), sprint, oneOf(words)).offering(withCommas(words))
}

func choices(at func(*Spec) *[]string, words []string) Field {
	parse := func(text string) (string, error) { return asWord(text), nil }
	return list("WORD", at, parse, eachOf(oneOf(words))).offering(withCommas(words))
}

// Limits are those of a number.
type Limits struct {
	Least, Most int
	PowerOfTwo  bool
}

func (l Limits) String() string {
	if l.PowerOfTwo {
		return fmt.Sprintf("a power of two from %d to %d", l.Least, l.Most)
	}
	return fmt.Sprintf("%d to %d", l.Least, l.Most)
}

func (l Limits) check(n int) error {
	if n < l.Least || n > l.Most || l.PowerOfTwo && n&(n-1) != 0 {
		return fmt.Errorf("use %s", l)
	}
	return nil
}

// Parse reads a number within the limits.
func (l Limits) Parse(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("use %s", l)
	}
	return n, l.check(n)
}
