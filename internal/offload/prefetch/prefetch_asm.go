//go:build amd64 || arm64

package prefetch

//go:noescape
func twoLines(start *byte)

//go:noescape
func allLines(start *byte, length int)
