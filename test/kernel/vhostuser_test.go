//go:build kernel

package kernel

import "syscall"

const (
	// The units make the first socket, and the front end's user the second, in a directory that is closed to others.
	ourSocket, theirSocket = "/run/rdmatap-vhost/vm0", "/run/nobody/vm1"
	firstMAC, secondMAC    = "02:00:00:00:00:30", "02:00:00:00:00:31"
)

// vhostUserUnits serves the front ends of an unprivileged user from both units, in both roles.
func vhostUserUnits(h *host) {
	h.install()
	h.sh("install -d -o nobody -m 700 /run/nobody")
	// Beside ProtectControlGroups, systemd 252 leaves all of /run writable in spite of ProtectSystem=strict.
	h.sh(`cd /run/systemd/system; for dir in rdmatap.service.d rdmatap@.service.d; do mkdir $dir; printf '[Service]\nReadOnlyPaths=/run\n' >$dir/strict.conf; done`)
	h.undo("rm -rf /run/nobody /etc/rdmatap/nics.toml /etc/rdmatap/vm?.conf /run/systemd/system/rdmatap*.service.d")
	h.run("serve", func(h *host) {
		h.RunDir = "/run/rdmatap"
		// The daemon starts as in a release that had no sockets, and the upgrade only reloads it.
		h.sh("rm -rf /run/rdmatap-vhost; sed -i '/rdmatap-vhost/d; /CAP_CHOWN/d' /run/systemd/system/rdmatap.service")
		service := h.startUnit("rdmatap")
		h.undo(": >/etc/rdmatap/nics.toml; rdmatap apply")
		h.sh(`cp ../../packaging/rdmatap.service /run/systemd/system
install -D -m 644 ../../packaging/tmpfiles.conf /usr/lib/tmpfiles.d/rdmatap.conf
sh ../../packaging/after-change.sh
printf '[nic.%%s]\nparent="mlx0"\nmac="%%s"\nvhost_user="%%s"\n%%s\n' vm0 %s %s 'vhost_user_owner="nobody"' vm1 %s %s vhost_user_client=true >/etc/rdmatap/nics.toml
systemctl reload rdmatap`, firstMAC, ourSocket, secondMAC, theirSocket)
		h.serveFrontEnds("600", service)
	})
	h.run("up", func(h *host) {
		h.RunDir = "/run/rdmatap"
		// As after a boot.
		h.sh(`rm -rf /run/rdmatap-vhost %[4]s; systemd-tmpfiles --create --boot --prefix /run/rdmatap-vhost
printf 'PARENT=mlx0\nOPTIONS=--queues 1 --mac %%s --vhost-user %%s %%s\n' %[1]s %[2]s '--vhost-user-owner root:nogroup' >/etc/rdmatap/vm0.conf
printf 'PARENT=mlx0\nOPTIONS=--queues 1 --mac %%s --vhost-user %%s %%s\n' %[3]s %[4]s --vhost-user-client >/etc/rdmatap/vm1.conf`, firstMAC, ourSocket, secondMAC, theirSocket)
		h.serveFrontEnds("660", h.startUnit("rdmatap@vm0"), h.startUnit("rdmatap@vm1"))
	})
}

// serveFrontEnds takes the units that have the two sockets through a reload, a restart and a crash.
func (h *host) serveFrontEnds(socketMode string, units ...unit) {
	h.t.Helper()
	frontEnds := []frontEnd{h.startFrontEnd(connects, ourSocket, firstMAC), h.startFrontEnd(listens, theirSocket, secondMAC)}
	awaitAnswers := func(connection int) {
		h.t.Helper()
		for _, f := range frontEnds {
			f.awaitAnswer(connection)
		}
		if modes := h.sh("stat -c %%a /run/rdmatap-vhost %s", ourSocket); modes != "755\n"+socketMode {
			h.t.Errorf("the directory and the socket have the modes %q", modes)
		}
	}
	awaitAnswers(1)

	for _, u := range units {
		old := u.pid()
		h.sh("systemctl reload %s", u.name)
		h.Eventually("the old process to end", func() bool { return syscall.Kill(old, 0) != nil })
	}
	awaitAnswers(1)

	for _, u := range units {
		u.endCleanly("restart")
	}
	awaitAnswers(2)

	for _, u := range units {
		h.Must(syscall.Kill(u.pid(), syscall.SIGKILL))
		u.awaitRestarts(1)
	}
	awaitAnswers(3)
}
