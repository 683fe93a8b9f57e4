package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// span is text in one style. The text may come from anywhere: a printer makes it
// safe as it writes it.
type span struct {
	text  string
	style string // parameters of an SGR escape sequence
}

func plain(text string) span { return span{text: text} }
func bold(text string) span  { return span{text, "1"} }
func dim(text string) span   { return span{text, "2"} }
func bad(text string) span   { return span{text, "31"} }
func good(text string) span  { return span{text, "32"} }
func warn(text string) span  { return span{text, "33"} }

func plainf(format string, args ...any) span { return plain(fmt.Sprintf(format, args...)) }

const (
	// maxColumnWidth keeps one very long cell from pushing all rows off the screen.
	maxColumnWidth = 60
	// minWrapWidth is the narrowest column in which wrapped text still reads well.
	minWrapWidth = 30
)

// printer writes lines and tables, in colour on a terminal.
type printer struct {
	out *bufio.Writer
	// width is the terminal's, or 0 if out is not one.
	width  int
	colour bool
}

func newPrinter(w io.Writer) *printer {
	width, _, terminal := terminalSize(w)
	return &printer{out: bufio.NewWriter(w), width: width, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// terminalSize reports false unless w is a terminal that takes escape sequences.
func terminalSize(w io.Writer) (width, height int, ok bool) {
	f, isFile := w.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return 0, 0, false
	}
	width, height, err := term.GetSize(int(f.Fd()))
	if err != nil || width == 0 || height == 0 {
		return 0, 0, false
	}
	return width, height, true
}

func (p *printer) line(spans ...span) {
	for _, s := range spans {
		text := safe(s.text)
		if p.colour && s.style != "" && text != "" {
			text = "\x1b[" + s.style + "m" + text + "\x1b[0m"
		}
		_, _ = p.out.WriteString(text) // flush reports it
	}
	_ = p.out.WriteByte('\n')
}

func (p *printer) heading(text string) {
	p.line()
	p.line(bold(text))
}

// table writes rows in indented, aligned columns. A column that is empty
// throughout takes no room, and the lines of a row's last cell stand under each other.
func (p *printer) table(rows [][]span) {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], min(cell.width(), maxColumnWidth))
		}
	}
	for _, row := range rows {
		for len(row) > 1 && row[len(row)-1].text == "" {
			row = row[:len(row)-1]
		}
		lead, indent := []span{plain("  ")}, 2
		for i, cell := range row[:len(row)-1] {
			if widths[i] > 0 {
				gap := max(widths[i]-cell.width(), 0) + 2
				lead = append(lead, cell, plain(strings.Repeat(" ", gap)))
				indent += cell.width() + gap
			}
		}
		last := row[len(row)-1]
		for _, text := range wrap(last.text, p.width-indent) {
			p.line(append(lead, span{text, last.style})...)
			lead = []span{plain(strings.Repeat(" ", indent))}
		}
	}
}

func (p *printer) flush() error { return p.out.Flush() }

func (s span) width() int { return utf8.RuneCountInString(safe(s.text)) }

// wrap breaks lines at spaces, so that they fit in width if their words do.
func wrap(text string, width int) []string {
	if width < minWrapWidth {
		return lines(text)
	}
	var wrapped []string
	for _, line := range lines(text) {
		var words []string
		used := 0
		for word := range strings.SplitSeq(line, " ") {
			size := plain(word).width()
			if used > 0 && used+size > width {
				wrapped = append(wrapped, strings.Join(words, " "))
				words, used = nil, 0
			}
			words, used = append(words, word), used+size+1
		}
		wrapped = append(wrapped, strings.Join(words, " "))
	}
	return wrapped
}

func lines(text string) []string {
	return strings.Split(strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n"), "\n")
}

// safe spells out whatever a terminal would act on instead of showing: escape
// sequences, line ends, bidirectional overrides and bytes that are not UTF-8.
func safe(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == '\t':
			b.WriteByte(' ')
		case unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// safeLines is safe for text whose line ends are meant.
func safeLines(text string) string {
	all := lines(text)
	for i, line := range all {
		all[i] = safe(line)
	}
	return strings.Join(all, "\n")
}

// printJSON escapes the control characters that JSON allows bare, since it may
// be read on a terminal too.
func printJSON(w io.Writer, value json.Marshaler, indent bool) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	if indent {
		encoder.SetIndent("", "  ")
	}
	if err := encoder.Encode(value); err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			_, _ = out.WriteRune(r) // Flush reports it
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			_, _ = fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.Flush()
}
