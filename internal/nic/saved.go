package nic

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ParseSaved is Parse for a value in a file or a network's options, where nobody sees the result
// at once. It also refuses what may mean something else to its author. The flags have been
// released without that.
func (s Setting) ParseSaved(spec *Spec, text string) error {
	if parts := grouped.FindStringSubmatch(asWord(text)); parts != nil && s.IsNumber() {
		decimal := FloatAsText(parts[1] + "." + parts[2] + "0")
		if grouped.MatchString(decimal) {
			decimal += "0"
		}
		return fmt.Errorf("that may have a decimal point, or a dot between thousands: write %s for the first, or %s for the second", decimal, parts[1]+parts[2])
	}
	if err := s.Parse(spec, text); err != nil {
		return err
	}
	if s.Placeholder == ratePlaceholder {
		return checkRateUnit(asWord(text))
	}
	kept := s.Format(*spec)
	if err := CheckCharacters(kept); err != nil || kept == strings.TrimSpace(kept) {
		return err
	}
	return errors.New("leave out the white space around it")
}

// grouped matches 1.500, which is 1500 in much of the world.
var grouped = regexp.MustCompile(`^([1-9]\d{0,2})\.(\d{3})(?:$|[^\de])`)

// FloatAsText writes a float of TOML or JSON for [Setting.ParseSaved].
func FloatAsText(literal string) string {
	number, err := strconv.ParseFloat(strings.ReplaceAll(literal, "_", ""), 64)
	if err != nil || grouped.MatchString(literal) {
		return literal
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

// leastBareRate is one full frame a second. A number below it was meant in another unit.
const leastBareRate = 1500 * 8

func checkRateUnit(word string) error {
	if bare, err := strconv.ParseFloat(word, 64); err == nil && bare > 0 && bare < leastBareRate {
		return fmt.Errorf("without a unit that is bits a second: give one, as in %smbit", word)
	}
	amount, isBytes := strings.CutSuffix(word, "bps")
	if bits, _ := parseRate(word); isBytes && bits != 0 { // The caller has parsed it.
		return fmt.Errorf("bps is bytes a second to tc, and bits to most people: write %sbit for bits, or %s for bytes",
			strings.Join(strings.Fields(amount), ""), RateInWords(bits))
	}
	return nil
}

// CheckItems refuses a list in which "none" would undo the items before it.
func CheckItems(texts []string) error {
	if len(texts) > 1 && slices.ContainsFunc(texts, func(text string) bool { return asWord(text) == "none" }) {
		return errors.New("none cannot stand beside other values: leave it out")
	}
	return nil
}
