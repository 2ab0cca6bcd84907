//go:build packages

package operations

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// shell runs a script in dir, with args as $1 and on, and returns what it printed.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-eo", "pipefail", "-c", script, "test"}, args...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func checkout(t *testing.T) string { return strings.TrimSpace(shell(t, root, "pwd")) }

// elsewhere is an empty directory whose name is awkward.
func elsewhere(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "some where")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

// checkCommands runs both commands from bin, with compiler as $CC.
func checkCommands(t *testing.T, bin, compiler string) {
	t.Helper()
	version := shell(t, bin, "./rdmatap version")
	commit := regexp.MustCompile(`[0-9a-f]{12}\b`).FindAllString(version, -1)
	if commit == nil {
		t.Fatalf("no commit in %q", version)
	}
	shell(t, root, `git -c safe.directory='*' merge-base --is-ancestor "$1" HEAD`, commit[len(commit)-1])
	contains(t, shell(t, "/", `env -u MLX5SIM_BIN_DIR CC="$2" "$1/mlx5sim" demo`, bin, compiler), "rdmatap exited with 0")
}

func TestPackages(t *testing.T) {
	for format, c := range map[string]struct {
		unpack, describe, zsh string
		needs                 []string
	}{
		"deb": {`dpkg-deb -x "$file" .`, `dpkg-deb -f "$1"/dist/rdmatap*.deb Depends`, "vendor-completions", []string{"libc6 (>= 2.", "libibverbs1, ibverbs-providers\n"}},
		"rpm": {`rpm2archive - <"$file" | tar xz`, `rpm -qpR "$1"/dist/rdmatap*.rpm`, "site-functions", []string{"libibverbs.so.1()(64bit)\n", "libmlx5.so.1()(64bit)\n"}},
	} {
		t.Run(format, func(t *testing.T) {
			dir := elsewhere(t)
			unpack := func(name string) {
				shell(t, dir, `for file in "$1/dist/$2"*."$3"; do `+c.unpack+"; done", checkout(t), name, format)
			}
			contains(t, shell(t, dir, c.describe, checkout(t)), c.needs...)
			unpack("rdmatap")
			shell(t, dir, `test -z "$(find . -name '*mlx5sim*')"
				cmp usr/lib/systemd/system/rdmatap@.service "$1/packaging/rdmatap@.service"
				cmp usr/lib/systemd/network/70-rdmatap.link "$1/packaging/70-rdmatap.link"
				for dir in cni netavark; do cmp usr/libexec/$dir/rdmatap "$1/bin/rdmatap-cni"; done
				bash -n usr/share/bash-completion/completions/rdmatap
				test -s "usr/share/zsh/$2/_rdmatap" -a -s usr/share/fish/vendor_completions.d/rdmatap.fish -a -d etc/rdmatap`, checkout(t), c.zsh)
			page := shell(t, dir, "zcat usr/share/man/man8/rdmatap-up.8.gz | groff -t -man -Tascii -rLL=400n -P-cbou")
			contains(t, page, "rdmatap up <ifname>", "--rx-queue-size", "256 to 32768", "EXAMPLE")
			unpack("mlx5sim")
			checkCommands(t, filepath.Join(dir, "usr/bin"), "false") // a package needs no compiler
		})
	}
	shell(t, root, `dpkg --validate-version "$(dpkg-deb -f dist/rdmatap*.deb Version)"`)
}

func TestPackageScriptStopsInstancesOnlyAtRemoval(t *testing.T) {
	r := quietRig(t)
	// The rig has a /run of its own, and this systemctl only prints.
	r.Run(r.Host, "mkdir", "-p", "/run/systemd/system", "/run/bin")
	r.Run(r.Host, "ln", "-s", "/bin/echo", "/run/bin/systemctl")
	const stop = "stop rdmatap.service rdmatap@*.service\n"
	for action, want := range map[string]string{"remove": stop, "0": stop, "upgrade": "", "1": ""} {
		if got := r.Run(r.Host, "env", "PATH=/run/bin", checkout(t)+"/packaging/before-remove.sh", action); got != want {
			t.Errorf("%s: systemctl %q", action, got)
		}
	}
}

func TestMakeInstall(t *testing.T) {
	dir := elsewhere(t)
	// As under sudo, where Go is not on the PATH.
	shell(t, root, `make install GO=no-go DESTDIR="$1" PREFIX=/opt/net`, dir)
	contains(t, read(t, dir+"/opt/net/lib/systemd/system/rdmatap@.service"), "ExecStart=/opt/net/bin/rdmatap up")
	checkCommands(t, dir+"/opt/net/bin", "false")
	if left := shell(t, root, `make -s uninstall DESTDIR="$1" PREFIX=/opt/net >/dev/null; find "$1" -type f`, dir); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
}

// The module cache is the test's own, and is fed from the usual one.
func TestGoInstallFromGit(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, `module=github.com/rdmatap/rdmatap
		export GIT_CONFIG_GLOBAL=$PWD/gitconfig GOBIN=$PWD/bin GOFLAGS=-modcacherw GONOPROXY=$module GONOSUMDB='*' GIT_ALLOW_PROTOCOL=file
		export GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
		export GOMODCACHE=$PWD/modules
		git config --global safe.directory '*'
		git config --global "url.file://$1.insteadOf" https://$module
		commit=$(git -C "$1" rev-parse HEAD)
		go install $module/cmd/rdmatap@$commit $module/cmd/mlx5sim@$commit`, checkout(t))
	checkCommands(t, dir+"/bin", "cc")
}
