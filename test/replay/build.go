package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// binary is the path of a player.
type binary string

const playerPackage = "bridge/internal/replay"

// output runs a program in a directory, and returns what it has printed.
func output(dir, program string, arguments ...string) (string, error) {
	var complaints strings.Builder
	command := exec.Command(program, arguments...)
	command.Dir, command.Stderr = dir, &complaints
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w%s", program, err, strings.TrimSuffix("\n"+complaints.String(), "\n"))
	}
	return strings.TrimSpace(string(out)), nil
}

// directories returns the top of the checkout, and where its players are kept.
func directories() (top, players string, err error) {
	top, err = output("", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/rdmatap/rdmatap")
	if err != nil {
		return "", "", fmt.Errorf("find the checkout, in which this must run: %w", err)
	}
	return top, filepath.Join(top, "bin", "players"), nil
}

func buildCheckout() (binary, error) {
	top, players, err := directories()
	if err != nil {
		return "", err
	}
	return build(top, filepath.Join(players, "checkout"))
}

// buildCommit builds a commit's own player, once.
func buildCommit(name string) (binary, error) {
	top, players, err := directories()
	if err != nil {
		return "", err
	}
	commit, err := output(top, "git", "rev-parse", "--verify", "--quiet", "--end-of-options", name+"^{commit}")
	if err != nil {
		return "", fmt.Errorf("find %q among the checkout's commits: %w", name, err)
	}
	player := filepath.Join(players, commit)
	if _, err := os.Stat(player); err == nil {
		return binary(player), nil
	}
	if found, err := output(top, "git", "ls-tree", commit, playerPackage); err != nil {
		return "", err
	} else if found == "" {
		return "", fmt.Errorf("%s is older than the replay: docs/replay.md says how to compare with it live", name)
	}
	source := filepath.Join(players, "_source") // go's ./... leaves out such a name
	if err := errors.Join(os.RemoveAll(source), os.MkdirAll(source, 0o755)); err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	if _, err := output(top, "git", "archive", "--output", filepath.Join(source, "source.tar"), commit); err != nil {
		return "", err
	}
	if _, err := output(source, "tar", "-xf", "source.tar"); err != nil {
		return "", err
	}
	return build(source, player)
}

// build makes a player. A queue on plain memory and a hold without a sleep are laid over
// the source, so the product has no switch for either.
func build(source, player string) (binary, error) {
	replace := map[string]string{
		"mlx5/memory_queue.go":                  "mlx5/memory_queue_test.go",
		"bridge/internal/worker/hold_unsafe.go": playerPackage + "/testdata/hold.go",
	}
	overlay := filepath.Join(filepath.Dir(player), "overlay.json")
	text, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(player), 0o755), os.WriteFile(overlay, text, 0o644)); err != nil {
		return "", err
	}
	_, err = output(source, "go", "build", "-buildvcs=false", "-overlay", overlay, "-o", player, "./"+playerPackage)
	return binary(player), err
}

// asRoot is the checkout's script that runs a program as root.
func (b binary) asRoot() string {
	return filepath.Join(filepath.Dir(string(b)), "..", "..", "scripts", "as-root")
}
