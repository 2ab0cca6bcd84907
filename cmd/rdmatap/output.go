package main

import (
	"bytes"
	"context"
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

// untilInterrupted runs work that keeps printing. A signal ends it well, also while it is blocked on its output.
func untilInterrupted(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	result := make(chan error, 1)
	go func() { result <- work(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return nil
	}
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

// String is what print writes.
func (t *table) String() string {
	var text strings.Builder
	_ = t.print(&text) // A Builder does not fail.
	return text.String()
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
