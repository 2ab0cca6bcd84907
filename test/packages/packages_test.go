//go:build packages

package packages

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// architectures has each one's other name, as rpm and qemu spell it, and its ELF machine.
var architectures = map[string]struct {
	alias   string
	machine elf.Machine
}{"amd64": {"x86_64", elf.EM_X86_64}, "arm64": {"aarch64", elf.EM_AARCH64}}

// Each script gets both names of the architecture, then a package's name, and a directory.
var formats = map[string]struct {
	unpack, describe, zsh string
	needs                 []string
}{
	"deb": {
		`dpkg-deb -x dist/"$3"_*_"$1".deb "$4"`,
		`dpkg --validate-version "$(dpkg-deb -f dist/"$3"_*_"$1".deb Version)"; dpkg-deb -f dist/"$3"_*_"$1".deb Depends`,
		"vendor-completions",
		[]string{"libc6 (>= 2.28), libibverbs1 (>= 28), ibverbs-providers\n"},
	},
	"rpm": {
		`rpm2archive - <dist/"$3"-*."$2".rpm | tar xzC "$4"`,
		`rpm -qp --requires --scripts dist/"$3"-*."$2".rpm`,
		"site-functions",
		[]string{"libc.so.6(GLIBC_2.28)(64bit)\n", "libibverbs.so.1(IBVERBS_1.8)(64bit)\n", "libmlx5.so.1(MLX5_1.8)(64bit)\n", "systemctl disable"},
	},
}

func TestContents(t *testing.T) {
	for arch, a := range architectures {
		for format, f := range formats {
			t.Run(arch+"/"+format, func(t *testing.T) {
				dir := elsewhere(t)
				rig.AssertContains(t, shell(t, f.describe, arch, a.alias, "rdmatap"), f.needs...)
				shell(t, f.unpack, arch, a.alias, "rdmatap", dir)
				shell(t, `checkout=$PWD; cd "$1"
					test -z "$(find . -name '*mlx5sim*')"
					for file in usr/lib/{systemd/system/rdmatap{,@,-docker}.service,systemd/system/rdmatap-docker.socket,systemd/network/70-rdmatap.link,udev/rules.d/70-rdmatap.rules,rdmatap/holds-tap}; do
						cmp $file "$checkout/packaging/${file##*/}"
					done
					cmp usr/lib/tmpfiles.d/rdmatap.conf "$checkout/packaging/tmpfiles.conf"
					test -x usr/lib/rdmatap/holds-tap
					for dir in cni netavark; do cmp usr/libexec/$dir/rdmatap usr/bin/rdmatap-cni; done
					bash -n usr/share/bash-completion/completions/rdmatap
					test -s "usr/share/zsh/$2/_rdmatap" -a -s usr/share/fish/vendor_completions.d/rdmatap.fish -a -s usr/share/rdmatap/alerts.yml -a -d etc/rdmatap`, dir, f.zsh)
				page := shell(t, `zcat "$1/usr/share/man/man8/rdmatap-up.8.gz" | groff -t -man -Tascii -rLL=400n -P-cbou`, dir)
				rig.AssertContains(t, page, "rdmatap up <ifname> [flags]", "--netns NAME|PID|PATH", "--rx-queue-size N", "256 to 32768", "EXAMPLE")

				shell(t, f.unpack, arch, a.alias, "mlx5sim", dir)
				checkDocuments(t, dir, "/usr")
				for _, path := range []string{"bin/rdmatap", "bin/rdmatap-cni", "bin/mlx5sim", "lib/mlx5sim/libmlx5sim-shim.so"} {
					checkBinary(t, filepath.Join(dir, "usr", path), a.machine)
				}
				// With eager binding, each symbol must be in Debian 11's libraries.
				rig.AssertContains(t, shell(t, `root=$PWD/.tools/debian-11/sysroot-$1
					start=(qemu-"$2" -L "$root" -E LD_BIND_NOW=1 -E LD_LIBRARY_PATH="$root/lib/$2-linux-gnu:$root/usr/lib/$2-linux-gnu")
					"${start[@]}" "$3/rdmatap" version
					"${start[@]}" "$3/mlx5sim" --help
					"${start[@]}" "$3/rdmatap-cni" info`, arch, a.alias, dir+"/usr/bin"), "linux/"+arch, "demo", "api_version")
			})
		}
	}
}

// checkBinary fails if a binary needs a symbol that came after glibc 2.28.
func checkBinary(t *testing.T, path string, machine elf.Machine) {
	t.Helper()
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if file.Machine != machine {
		t.Errorf("%s is for %s", path, file.Machine)
	}
	symbols, err := file.ImportedSymbols()
	if static := strings.HasSuffix(path, "-cni"); static != (len(symbols) == 0) {
		t.Errorf("%s imports %d symbols: %v", path, len(symbols), err)
	}
	for _, symbol := range symbols {
		var minor int
		if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); minor > 28 || err != nil && strings.HasPrefix(symbol.Version, "GLIBC") {
			t.Errorf("%s needs %s@%s", path, symbol.Name, symbol.Version)
		}
	}
}

// inDebian11 runs a script in a new copy of Debian 11, which has both packages
// installed and their files in /debs. It sees nothing of the checkout.
func inDebian11(t *testing.T, script string) string {
	t.Helper()
	// The simulator enters mount namespaces, which would lead it out of a mere chroot.
	return isolated(t, `mkdir /run/upper /run/work /run/root
		mount -t overlay -o lowerdir=.tools/debian-11/system,upperdir=/run/upper,workdir=/run/work overlay /run/root
		mkdir /run/root/debs /run/root/old
		cp dist/*_"$1".deb /run/root/debs
		cd /run/root
		for dir in dev proc sys; do mount --rbind /$dir $dir; done
		pivot_root . old
		hash -r
		umount --lazy /old
		exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin bash -eo pipefail -c "dpkg --install /debs/* >/dev/null; $2" test /usr`, runtime.GOARCH, script)
}

func TestDemoOnDebian11(t *testing.T) {
	rig.AssertContains(t, inDebian11(t, askPlugins+`ldd --version; systemd-analyze verify --man=no rdmatap-docker.socket rdmatap-docker.service rdmatap.service rdmatap@web0.service; mlx5sim demo`),
		"GLIBC 2.31", demoPassed)
}

func TestRemovalDisablesTheUnitsAndAnUpgradeDoesNot(t *testing.T) {
	output := inDebian11(t, countEnabled+enableUnits+"dpkg --install /debs/rdmatap* >/dev/null\n"+countEnabled+
		"dpkg --remove mlx5sim rdmatap >/dev/null 2>&1\n"+countEnabled)
	rig.AssertContains(t, output, "enabled: 0\nenabled: 3\nenabled: 0\n")
}

// dpkg and rpm each have their own words for a removal and an upgrade.
func TestScriptStopsInstancesOnlyAtRemoval(t *testing.T) {
	const removal = "disable rdmatap.service rdmatap@.service\nstop rdmatap-docker.socket rdmatap-docker.service rdmatap.service rdmatap@*.service\n"
	for action, want := range map[string]string{"remove": removal, "0": removal, "upgrade": "", "1": ""} {
		// This systemctl only prints.
		got := isolated(t, `mkdir -p /run/systemd/system /run/bin; ln -s /bin/echo /run/bin/systemctl
			PATH=/run/bin packaging/before-remove.sh "$1"`, action)
		if got != want {
			t.Errorf("%s: systemctl %q", action, got)
		}
	}
}
