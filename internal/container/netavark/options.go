package netavark

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// options are a network's -o flags.
type options struct {
	nic.Spec
	runDir string
	// metric is nil unless it was given.
	metric         *int
	noDefaultRoute bool
}

const runDirOption = "run_dir"

// Options lists those of a network, beside [container.Options].
func Options() []string {
	return []string{string(nic.KeyParent), "metric", "no_default_route", runDirOption}
}

const (
	usePrivate = "-o private=true keeps containers from each other, and -o vlan=N keeps networks apart"
	useParent  = "name the port with -o parent="
	noNAT      = "containers send from their own addresses, so leave it out"
)

// foreignOptions are those of podman's and Docker's own drivers, each with its cure.
var foreignOptions = map[string]string{
	"bclim":                          "broadcasts have no such queue, so leave it out",
	"isolate":                        usePrivate,
	"vrf":                            "the link has no end on the host, so leave it out, or keep networks apart with -o vlan=N",
	"host_interface_name":            "the link has no end on the host, so leave it out",
	"outbound_addr4":                 noNAT,
	"outbound_addr6":                 noNAT,
	"master":                         useParent,
	"com.docker.network.bridge.name": useParent,
	"com.docker.network.driver.mtu":  "use -o mtu=",
	"macvlan_mode":                   "leave it out for the mode bridge; " + usePrivate,
	"ipvlan_mode":                    "leave it out for the mode l2",
}

// foreignModes are the values that other drivers have for "mode", each with its cure.
// Those with none describe what rdmatap does anyway.
var foreignModes = map[string]string{
	"":          "",
	"bridge":    "",
	"l2":        "",
	"private":   "use -o private=true",
	"vepa":      "frames between containers never go through the switch; " + usePrivate,
	"passthru":  "the port stays the host's; -o trust=on lets a container use any MAC",
	"source":    "a container gets frames from any sender, so leave it out",
	"l3":        "containers are on the port's own segment, so leave it out",
	"l3s":       "containers are on the port's own segment, so leave it out",
	"managed":   "there is no bridge, so leave it out",
	"unmanaged": "there is no bridge, so leave it out",
}

func (o *options) set(name, value string) (err error) {
	modeCure, isForeignMode := foreignModes[value]
	switch {
	case name == string(nic.KeyParent):
		o.Parent = value
	case name == "metric":
		metric, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			return fmt.Errorf("got %.40q, want a whole number, 0 or more", value)
		}
		o.metric = new(int(metric))
	case name == "no_default_route":
		o.noDefaultRoute, err = nic.ParseSwitch(cmp.Or(value, "true"))
		if err != nil {
			return fmt.Errorf("got %.40q, want true or false", value)
		}
	case name == runDirOption:
		o.runDir = value
		if !filepath.IsAbs(value) {
			return errors.New("it must be an absolute path")
		}
	case name == string(nic.KeyMode) && isForeignMode:
		if modeCure != "" {
			return fmt.Errorf("rdmatap has no mode %q: %s", value, modeCure)
		}
	// This one asks for nothing.
	case name == "isolate" && value == "false":
	default:
		err = container.SetOption(&o.Spec, nic.Key(name), value)
		if errors.Is(err, container.ErrNoOption) {
			return fmt.Errorf("%w: %s", err, cureFor(name))
		}
	}
	return err
}

// cureFor says what to give in place of an option that does not exist.
func cureFor(name string) string {
	if cure, known := foreignOptions[name]; known {
		return cure
	}
	if key := nic.Key(strings.ReplaceAll(strings.ToLower(name), "-", "_")); slices.Contains(container.Options(), key) {
		return fmt.Sprintf("use -o %s=", key)
	}
	return fmt.Sprintf("use %s or one of %v", strings.Join(Options(), ", "), container.Options())
}

// explain names the option at fault, if the error has one.
func explain(err error) error {
	cause, ok := errors.AsType[*nic.SettingError](err)
	switch {
	case !ok:
		return err
	case cause.Setting == nic.KeyMAC:
		return fmt.Errorf("--mac-address: %w", err)
	case cause.Setting == nic.KeyIfName:
		return fmt.Errorf("interface_name: %w", err)
	case cause.Setting == nic.KeyParent || slices.Contains(container.Options(), cause.Setting):
		return badOption(string(cause.Setting), err)
	}
	return err
}

func badOption(name string, err error) error { return fmt.Errorf("option %.40q: %w", name, err) }
