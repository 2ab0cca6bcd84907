package cni

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// keyRateOut is the setting that sriov calls max_tx_rate.
const keyRateOut nic.Key = "max_rate_out"

var (
	// ownFields are those that this plugin has beside [container.Options].
	ownFields = []string{"cniVersion", "name", "type", "master", "mac", "ipam", "ipamFields", "dns", "capabilities", "runDir"}
	// runtimeFields are those that a runtime adds, or reads itself.
	runtimeFields = []string{"args", "runtimeConfig", "prevResult", "cniVersions", "disableCheck", "disableGC", "loadOnlyInlinedPlugins"}
	// calicoFields are those that calico-ipam reads from outside "ipam".
	calicoFields = []string{
		"datastore_type", "kubernetes", "policy", "nodename", "nodename_file", "nodename_file_optional", "log_file_path",
		"etcd_endpoints", "etcd_discovery_srv", "etcd_key_file", "etcd_cert_file", "etcd_ca_cert_file",
	}
)

// readFields gives each field of the configuration its effect, or refuses it.
func (c *config) readFields(input []byte) error {
	fields, err := fieldsOf(input, "")
	if err == nil {
		c.master, err = masterOf(fields)
	}
	if err != nil {
		return err
	}
	var refusals []error
	for _, f := range fields {
		refusals = append(refusals, c.readField(f))
	}
	// Trust comes first: to remove another of sriov's fields, as its refusal says, could change what that means.
	if err = cmp.Or(c.checkTrust(fields), firstFew(append(refusals, c.checkDevice(fields)))); err != nil {
		return err
	}
	onAnyPort := c.settings
	onAnyPort.Parent = "*"
	return c.explain(container.CheckSpec(onAnyPort))
}

// firstFew makes one refusal of several, since each try costs the user a pod.
func firstFew(refusals []error) error {
	const most = 5
	var texts []string
	for _, err := range refusals {
		if err != nil && len(texts) < most {
			texts = append(texts, err.Error())
		}
	}
	if len(texts) == 0 {
		return nil
	}
	return withCode(types.ErrInvalidNetworkConfig, errors.New(strings.Join(texts, "; ")))
}

func (c *config) readField(f field) error {
	key := nic.Key(strings.ToLower(f.key))
	switch {
	case f.is("ipam"):
		_, err := f.fields()
		return err
	case f.is("dns"):
		return onlyFields(f, "nameservers", "domain", "search", "options")
	case f.is("capabilities"):
		return c.checkCapabilities(f)
	case f.is("runtimeConfig"):
		return c.checkRuntimeConfig(f)
	case f.is(ownFields...), f.is(runtimeFields...), strings.HasPrefix(f.key, "cni.dev/"), f.isComment():
		return nil
	case key == nic.KeyMode:
		return c.readMode(f)
	case key == nic.KeyLogLevel:
		return c.readLogLevel(f)
	case slices.Contains(container.Options(), key):
		return c.readOption(f, key)
	case c.isForIPAM(f):
		return nil
	}
	if foreign, err := c.readForeign(f); foreign {
		return err
	}
	known := slices.Clone(ownFields)
	for _, option := range container.Options() {
		known = append(known, string(option))
	}
	return f.refuseAsUnknown(known)
}

func (c *config) isForIPAM(f field) bool {
	return f.is(c.ipamFields...) || c.IPAM.Type == "calico-ipam" && f.is(calicoFields...)
}

// onlyFields refuses an object that has other keys.
func onlyFields(object field, keys ...string) error {
	fields, err := object.fields()
	for _, f := range fields {
		if !f.is(keys...) && !f.isComment() {
			return f.refuseAsUnknown(keys)
		}
	}
	return err
}

func (c *config) readOption(f field, key nic.Key) (err error) {
	texts := []string{""}
	switch setting, _ := nic.Lookup(key); {
	case f.isNull(), len(setting.Words) > 0 && f.says(""):
		return nil
	// That is what a template makes of a variable that is not set.
	case f.says(""):
		err = errors.New("it is empty: give a value, or remove the field")
	case key == nic.KeyAllow, key == nic.KeyRSS:
		texts, err = f.texts()
	default:
		texts[0], err = f.text()
	}
	if err = cmp.Or(err, nic.CheckItems(texts)); err != nil {
		return f.refuse(err)
	}
	return c.set(f, key, texts...)
}

// set gives a setting the value that a field asks for, unless another field has asked for another.
func (c *config) set(f field, key nic.Key, texts ...string) error {
	var asked nic.Spec
	for _, text := range texts {
		if err := container.SetOption(&asked, key, text); err != nil {
			return f.refuse(fmt.Errorf("got %.60q: %w", text, err))
		}
	}
	changed := c.settings.With(asked, []nic.Key{key})
	if other, given := c.fieldOf[key]; given && len(changed.Differences(c.settings)) > 0 {
		return f.refuse(fmt.Errorf("it contradicts the field %q: remove one", other))
	}
	c.settings, c.fieldOf[key] = changed, f.name()
	return nil
}

// explain names the field at fault, if the error has one.
func (c *config) explain(err error) error {
	cause, ok := errors.AsType[*nic.SettingError](err)
	if !ok || errors.Is(err, container.ErrUnavailable) {
		return coded(err)
	}
	if name, given := c.fieldOf[cause.Setting]; given {
		return badField(name, err)
	}
	if slices.Contains(container.Options(), cause.Setting) {
		return badField(string(cause.Setting), err)
	}
	return coded(err)
}
