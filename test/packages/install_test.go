//go:build packages

package packages

import (
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

func TestMakeInstall(t *testing.T) {
	dir := elsewhere(t)
	// As under sudo, where Go is not on the PATH.
	shell(t, `make install GO=no-go DESTDIR="$1" PREFIX=/opt/net`, dir)
	rig.AssertContains(t, shell(t, `cd "$1/lib"; test -x rdmatap/holds-tap; cat systemd/system/* udev/rules.d/* tmpfiles.d/*`, dir+"/opt/net"),
		"ExecStart=/opt/net/bin/rdmatap up", "ExecStart=/opt/net/bin/rdmatap serve", "ExecStart=/opt/net/bin/rdmatap-cni docker", `"/opt/net/lib/rdmatap/holds-tap"`,
		"d /run/rdmatap-vhost")
	shell(t, askPlugins, dir+"/opt/net")
	checkDocuments(t, dir, "/opt/net")
	checkCommands(t, dir+"/opt/net/bin", "false")
	if left := shell(t, `make -s uninstall DESTDIR="$1" PREFIX=/opt/net >/dev/null; find "$1" ! -type d`, dir); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
}

func TestMakeUninstallDisablesTheUnits(t *testing.T) {
	rig.AssertContains(t, isolated(t, `mkdir /run/upper /run/work
		mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
		mount -t tmpfs tmpfs /etc/systemd/system
		mount -t tmpfs tmpfs /usr/local
		make -s install GO=no-go >/dev/null 2>&1
		test "$(stat -c %a /run/rdmatap-vhost)" = 755
		`+enableUnits+countEnabled+"make -s uninstall GO=no-go >/dev/null 2>&1\n"+countEnabled), "enabled: 3\nenabled: 0\n")
}

// The module cache is the test's own, and is fed from the usual one.
func TestGoInstallFromGit(t *testing.T) {
	dir := t.TempDir()
	shell(t, `module=github.com/rdmatap/rdmatap checkout=$PWD
		cd "$1"
		export GIT_CONFIG_GLOBAL=$PWD/gitconfig GOBIN=$PWD/bin GOFLAGS=-modcacherw GONOPROXY=$module GONOSUMDB='*' GIT_ALLOW_PROTOCOL=file
		export GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
		export GOMODCACHE=$PWD/modules
		git config --global safe.directory '*'
		git config --global "url.file://$checkout.insteadOf" https://$module
		commit=$(git -C "$checkout" rev-parse HEAD)
		go install $module/cmd/{rdmatap,rdmatap-cni,mlx5sim}@$commit`, dir)
	checkCommands(t, dir+"/bin", "cc")
}
