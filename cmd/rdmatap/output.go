package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/log/quote"
)

func printable(text string) string { return quote.ForTerminal(text) }

func printJSON[T any](out io.Writer, document T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}

// table aligns rows of text, and keeps each cell from acting on the terminal.
type table struct{ rows bytes.Buffer }

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		if i > 0 {
			t.rows.WriteByte('\t')
		}
		t.rows.WriteString(printable(cell))
	}
	t.rows.WriteByte('\n')
}

// list gives each item a row, and the first of them the label.
func (t *table) list(label string, items []string) {
	if len(items) == 0 {
		t.row(label, "none")
	}
	for _, item := range items {
		t.row(label, item)
		label = ""
	}
}

func (t *table) print(out io.Writer) error {
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := t.rows.WriteTo(aligned); err != nil {
		return err
	}
	return aligned.Flush()
}

func warn(command *cobra.Command, text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(command.ErrOrStderr(), "rdmatap: warning:", printable(strings.TrimSuffix(line, "\n")))
	}
}
