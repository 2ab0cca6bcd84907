package operations

import (
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// udevadm treats a link as udev treats a new one, and reads the rig's own /run.
func TestLinkFileCoversOurTAPsOnly(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Quiet: true})
	r.Run(r.Host, "sh", "-ec", `mkdir -p /run/udev/rules.d /run/systemd/network
		cp "$1/70-rdmatap.link" /run/systemd/network
		sed "s|/usr/lib/rdmatap/|/bin/sh /run/|" "$1/70-rdmatap.rules" >/run/udev/rules.d/70-rdmatap.rules
		cp "$1/holds-tap" /run`, "install", "../../packaging")

	r.UpNamed("stopped", "--persist").Stop()
	// Without its alias, a TAP is as udev may first see it.
	r.UpNamed("web", "--ifname", "we$b*")
	r.Run(r.Host, "ip", "link", "set", "we$b*", "alias", "")
	r.IP(r.Host, "tuntap add rdmatap-new0 mode tap")
	r.IP(r.Host, "tuntap add web mode tap")

	for link, ours := range map[string]bool{"stopped": true, "we$b*": true, "rdmatap-new0": true, "web": false} {
		output := r.Run(r.Host, "udevadm", "test", "--action=add", "/sys/class/net/"+link)
		if covered := strings.Contains(output, "ID_NET_LINK_FILE=/run/systemd/network/70-rdmatap.link"); covered != ours {
			t.Errorf("%s: covered is %v:\n%s", link, covered, output)
		}
	}
}
