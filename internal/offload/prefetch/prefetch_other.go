//go:build !amd64 && !arm64

package prefetch

func twoLines(*byte) {}

func allLines(*byte, int) {}
