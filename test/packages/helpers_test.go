//go:build packages

package packages

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/test/rig"
)

// shell runs a script in the checkout, with args as $1 and on, and returns what it printed.
func shell(t *testing.T, script string, args ...string) string {
	t.Helper()
	return run(t, append([]string{"bash", "-eo", "pipefail", "-c", script, "test"}, args...)...)
}

// isolated is shell in mount and network namespaces of its own, whose /run is empty.
// So systemctl finds no running systemd, and only changes files.
func isolated(t *testing.T, script string, args ...string) string {
	t.Helper()
	script = "mount -t tmpfs tmpfs /run\n" + script
	return run(t, append([]string{"unshare", "--mount", "--net", "bash", "-eo", "pipefail", "-c", script, "test"}, args...)...)
}

func run(t *testing.T, words ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir = "../.."
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(words, " "), err, output)
	}
	return string(output)
}

// elsewhere is an empty directory whose name is awkward.
func elsewhere(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "some where")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

// demoPassed is in the output of a demo that has run to its end.
const demoPassed = "rdmatap exited with 0"

// checkCommands runs both commands from bin, with compiler as $CC.
func checkCommands(t *testing.T, bin, compiler string) {
	t.Helper()
	version := shell(t, `"$1/rdmatap" version`, bin)
	commit := regexp.MustCompile(`[0-9a-f]{12}\b`).FindAllString(version, -1)
	if commit == nil {
		t.Fatalf("no commit in %q", version)
	}
	shell(t, `git -c safe.directory='*' merge-base --is-ancestor "$1" HEAD`, commit[len(commit)-1])
	rig.AssertContains(t, shell(t, `cd /; env -u MLX5SIM_BIN_DIR CC="$2" "$1/mlx5sim" demo`, bin, compiler), demoPassed)
}

// checkDocuments has man find each page by its name, and follows the README's links.
func checkDocuments(t *testing.T, root, prefix string) {
	t.Helper()
	for name, want := range map[string]string{
		"rdmatap-cni": "CNI FIELDS", "nics.toml": "max_rate_out", "rdmatap.conf": "PARENT", "serve.env": "OPTIONS", "mlx5sim": "--profile",
	} {
		page := shell(t, `cd "$1/share/man"; MANWIDTH=200 man -M "$PWD" "$2"`, root+prefix, name)
		rig.AssertContains(t, page, want, " "+prefix+"/share/doc/rdmatap/docs")
	}
	shell(t, `cd "$1/share/doc/rdmatap"; grep -oP '\]\(\K[^):#]+(?=[)#])' README.md | xargs ls`, root+prefix)
}

// askPlugins has the plugin under the prefix $1 answer as podman would first ask it.
const askPlugins = `
	echo '{"cniVersion": "1.0.0"}' | CNI_COMMAND=VERSION "$1/libexec/cni/rdmatap" | grep -q supportedVersions
	"$1/libexec/netavark/rdmatap" info | grep -q api_version
`

// enableUnits enables both units, and countEnabled prints how many links to them there are.
const (
	enableUnits  = "systemctl --quiet enable rdmatap.service rdmatap@web0.service rdmatap@db-1.service\n"
	countEnabled = "echo enabled: $(find /etc/systemd/system -name 'rdmatap*' | wc -l)\n"
)
