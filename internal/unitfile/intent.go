package unitfile

import (
	"regexp"
	"strings"

	"github.com/rdmatap/rdmatap/internal/nic"
)

var (
	// readVariable matches those that rdmatap, Go's runtime, the C library, rdma-core or the simulator read.
	readVariable = regexp.MustCompile(`^(RDMATAP_(RUN_DIR|UNIT|UNIT_FILE)|GO(GC|MAXPROCS|MEMLIMIT|DEBUG|TRACEBACK|RACE)|` +
		`(MLX5|MLX5SIM|RDMAV|IBV|VERBS|SYSFS|LD|MALLOC|GLIBC|LC)_\w+|HUGE_\w+|TZ|LANG|PATH|TMPDIR)$`)
	// flagLike also matches the dashes that a word processor makes.
	flagLike = regexp.MustCompile(`(^|[\s\p{Z}"'=\\])(--|-\pL\pL|[\x{2010}-\x{2015}\x{2212}]-?\pL)`)
	// ownKeyInside matches an assignment that has become part of another's value.
	ownKeyInside = regexp.MustCompile(`(?:^|[\s;])(OPTIONS|PARENT)[ \t]*=`)
	// disabledAssignment matches a comment whose further lines are disabled with it.
	disabledAssignment = regexp.MustCompile(`^[#;\s]+\w+\s*=`)
	notLetters         = regexp.MustCompile(`[^a-z]+`)
)

// aliases are what people and other programs call a flag, or one of the file's own keys.
var aliases = []struct {
	pattern *regexp.Regexp
	meaning string
}{
	{regexp.MustCompile(`vlan|valn|\b(p?vid|tag)\b`), "vlan"},
	{regexp.MustCompile(`\bmac(\b|addr)|hwaddr|lladdr`), "mac"},
	{regexp.MustCompile(`gateway|\bgw\b`), "gateway"},
	{regexp.MustCompile(`addr|\b(ipv?|cidr|netmask)\b`), "addr"},
	{regexp.MustCompile(`netns|namespace`), "netns"},
	{regexp.MustCompile(`\brate`), "max-rate-out"},
	{regexp.MustCompile(`\bmtu`), "mtu"},
	{regexp.MustCompile(`\bqueue`), "queues"},
	{regexp.MustCompile(`\btrust`), "trust"},
	{regexp.MustCompile(`\bpersist`), "persist"},
	{regexp.MustCompile(`\bmetric`), "metrics"},
	{regexp.MustCompile(`parent|^(master|iface|interface|dev|device|port)$`), parentKey},
	{regexp.MustCompile(`option|\b(opts?|args|flags)\b`), optionsKey},
}

// meaningOf returns the flag or the own key that a key seems to stand for, or "".
func (c Command) meaningOf(key string) string {
	words := strings.TrimSpace(notLetters.ReplaceAllString(strings.ToLower(key), " "))
	words = strings.TrimPrefix(strings.TrimPrefix(words, "export "), "rdmatap ")
	flag := strings.ReplaceAll(words, " ", "-")
	if _, known := nic.Lookup(nic.Key(strings.ReplaceAll(words, " ", "_"))); known || c.Flags.Lookup(flag) != nil {
		return flag
	}
	for _, alias := range aliases {
		if alias.pattern.MatchString(words) {
			return alias.meaning
		}
	}
	return ""
}

// lacks reports whether a statement that counts for nothing seems to ask for
// something that is not on the command line.
func (c Command) lacks(s statement) bool {
	key, value := s.key, s.value
	switch {
	case flagLike.MatchString(key):
		return !c.has(s.String())
	case flagLike.MatchString(value):
		return !c.has(value)
	case s.isVariable() && readVariable.MatchString(key):
		return false
	case s.assigns:
	case strings.HasPrefix(key, "export "), strings.HasPrefix(key, "["), strings.HasPrefix(key, "//"):
		return false
	case key[0] >= '0' && key[0] <= '9':
		return true // It is one more address, or the like.
	default:
		if key, value, _ = strings.Cut(plain(key), " "); value == "" {
			return c.meaningOf(key) != ""
		}
	}
	switch meaning := c.meaningOf(key); {
	case meaning == "" || plain(value) == "" || isRemark(meaning, plain(value)):
		return false
	case meaning == parentKey || meaning == optionsKey:
		return !c.has(value)
	default:
		return !c.has("--" + meaning + " " + value)
	}
}

// isRemark reports whether a key such as TAG or NAME only describes the NIC. Its value then cannot be one of the flag's.
func isRemark(flag, value string) bool {
	setting, known := settingOf(flag)
	return setting.Key == nic.KeyName || known && !strings.ContainsAny(value, "0123456789") && setting.Parse(new(nic.Spec), value) != nil
}
