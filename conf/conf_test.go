package conf

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
)

var update = flag.Bool("update", false, "rewrite the results in testdata")

const minimal = "listeners: [\":80\"]\n"

// TestFiles runs testdata/*.txtar. In each, every NAME.yaml is loaded, and
// compared with one of three kinds of result that follows it:
//
//	NAME.errors  its error
//	NAME.values  "expression = value" lines, such as Drain.Delay = 5s
//	NAME.diff    its Diff from the YAML before it
//
// The archive's comment may set variables with "env NAME=value" lines.
func TestFiles(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no test files")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { runArchive(t, path) })
	}
}

func runArchive(t *testing.T, path string) {
	archive, err := txtar.ParseFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(archive.Comment)) {
		if pair, ok := strings.CutPrefix(strings.TrimSpace(line), "env "); ok {
			name, value, _ := strings.Cut(pair, "=")
			t.Setenv(name, value)
		}
	}
	var previous, current *Config
	var failure error
	for i, file := range archive.Files {
		kind, got := filepath.Ext(file.Name), ""
		switch {
		case kind == ".yaml":
			previous = current
			current, failure = Parse("/etc/edge/"+file.Name, file.Data)
			continue
		case kind == ".errors":
			got = strings.ReplaceAll(fmt.Sprintln(failure), "/etc/edge/", "")
		case failure != nil:
			t.Fatalf("%s: %v", file.Name, failure)
		case kind == ".diff":
			for _, line := range Diff(previous, current) {
				got += line + "\n"
			}
		default:
			for line := range strings.Lines(string(file.Data)) {
				expression, _, _ := strings.Cut(strings.TrimSpace(line), " =")
				got += strings.TrimSpace(expression+" = "+evaluate(current, expression)) + "\n"
			}
		}
		if diff := cmp.Diff(string(file.Data), got); diff != "" && !*update {
			t.Errorf("%s (-want +got):\n%s", file.Name, diff)
		}
		archive.Files[i].Data = []byte(got)
	}
	if *update {
		if err := os.WriteFile(path, txtar.Format(archive), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func evaluate(c *Config, expression string) string {
	v := reflect.ValueOf(c)
	for step := range strings.SplitSeq(expression, ".") {
		switch v = reflect.Indirect(v); v.Kind() {
		case reflect.Slice:
			i, _ := strconv.Atoi(step)
			v = v.Index(i)
		case reflect.Map:
			v = v.MapIndex(reflect.ValueOf(step))
		default:
			v = v.FieldByName(step)
		}
	}
	return fmt.Sprint(v.Interface())
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("edge.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const text = "listeners:\n  - address: \":80\"\n\nservices:\n  web: {endpoints: [a:1]}\nroutes:\n  - match: /café\n    service: web\n"
	utf16 := []byte{0xff, 0xfe}
	for _, r := range text {
		utf16 = append(utf16, byte(r), byte(r>>8))
	}
	want := mustParse(t, text)
	for name, saved := range map[string]string{
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"byte order mark":  "\ufeff" + text,
		"UTF-16":           string(utf16),
		"trailing spaces":  strings.ReplaceAll(text, "\n", "  \n"),
		"no last newline":  strings.TrimSpace(text),
		"document markers": "---\n" + text + "---\n",
	} {
		if diff := Diff(want, mustParse(t, saved)); len(diff) > 0 {
			t.Errorf("%s: %v", name, diff)
		}
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString(minimal + "x-0: &a0 {" + strings.Repeat("k", 1000) + ": 1}\n")
	for i := 1; i < 30; i++ {
		fmt.Fprintf(&bomb, "x-%d: &a%[1]d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i, i-1)
	}
	bomb.WriteString("defaults: *a29\n")

	for name, test := range map[string]struct{ text, want string }{
		"size":         {minimal + strings.Repeat("#", int(maxFileSize)), "larger than the limit of 8MiB"},
		"nesting":      {"x-a: " + strings.Repeat("[", 100_000), "depth of 32"},
		"merges":       {bomb.String(), "more than the limit of 2000000 values"},
		"aliased text": {minimal + "x-a: &a " + strings.Repeat("a", 1<<20) + "\nadmin: {hosts: [" + strings.Repeat("*a,", 1000) + "]}", "more than the limit"},
		"merge loop":   {minimal + "defaults: &a {<<: *a}", "refers to itself"},
		"bad bytes":    {minimal + "# caf\xe9 au lait\n", "edge.yaml:2:"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := Parse("edge.yaml", []byte(test.text)); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %.300v, want %q", err, test.want)
			}
		})
	}
}

// large has n services, and n routes that name them with the given prefix.
func large(n int, prefix string) []byte {
	var text bytes.Buffer
	text.WriteString(minimal + "services:\n")
	for i := range n {
		fmt.Fprintf(&text, "  service%d: {endpoints: [\"10.0.0.1:80\", \"10.0.0.2:80\"]}\n", i)
	}
	text.WriteString("routes:\n")
	for i := range n {
		fmt.Fprintf(&text, "  - match: host%d.example.com/api\n    service: %s%[1]d\n", i, prefix)
	}
	return text.Bytes()
}

func TestEveryMistakeIsReportedButSuggestionsAreBounded(t *testing.T) {
	t.Parallel()
	const routes = 2000
	_, err := Parse("edge.yaml", large(routes, "servce"))
	list, _ := errors.AsType[Errors](err)
	if len(list) != routes {
		t.Fatalf("got %d errors, want %d", len(list), routes)
	}
	if first, last := list[0].Error(), list[routes-1].Error(); !strings.Contains(first, `did you mean "service0"`) || strings.Contains(last, "did you mean") {
		t.Errorf("want a suggestion in the first only:\n%s\n%s", first, last)
	}
}

func TestErrorfPointsAtTheValue(t *testing.T) {
	c := mustParse(t, minimal+"auth:\n  ops: {basic: {file: ops.htpasswd}}\n")
	err := c.Errorf(&c.Auth["ops"].Basic.File, "cannot read: %w", fs.ErrNotExist)
	if want := "edge.yaml:3:23: cannot read: file does not exist"; err.Error() != want || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %q, want %q", err, want)
	}
	if at := c.Position(&c.Admin.Listen); at.Line != 0 || c.Admin.Listen != DefaultAdmin {
		t.Errorf("the default admin address is %q at %v", c.Admin.Listen, at)
	}
}

func TestFlagsGiveWhatTheSameFileWould(t *testing.T) {
	got, err := FromFlags(Flags{Listen: []string{":80", ":81"}, To: []string{"a:1", "[::1]:2"}, Consul: "c:8500", Admin: "off"})
	if err != nil {
		t.Fatal(err)
	}
	want := mustParse(t, `{listeners: [":80", ":81"], services: {default: {endpoints: [a:1, "[::1]:2"]}},
		routes: [{match: /, service: default}], consul: {address: c:8500, tags: true}, admin: off}`)
	if diff := Diff(want, got); len(diff) > 0 {
		t.Error(diff)
	}
}

func TestFlagErrorsNameTheFlag(t *testing.T) {
	for want, flags := range map[string]Flags{
		"--listen is missing":                     {To: []string{"a:1"}},
		"--listen needs --to":                     {Listen: []string{":80"}},
		`--listen: "address" needs a colon`:       {Listen: []string{"8080"}, Consul: "c:1"},
		`--to: "address" must be host:port with`:  {Listen: []string{":80"}, To: []string{"http://a:1"}},
		`--admin: the address ":80" is taken by `: {Listen: []string{":80"}, Consul: "c:1", Admin: ":80"},
	} {
		if _, err := FromFlags(flags); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s...", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	for _, path := range paths {
		archive, _ := txtar.ParseFile(path)
		for _, file := range archive.Files {
			if filepath.Ext(file.Name) == ".yaml" {
				f.Add(file.Data)
			}
		}
	}
	base, _ := Parse("edge.yaml", []byte(minimal))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse("edge.yaml", data)
		if err == nil {
			if Diff(base, c); len(Diff(c, c)) > 0 || len(c.Listeners) == 0 {
				t.Fatal("an incomplete config was accepted")
			}
			return
		}
		list, _ := errors.AsType[Errors](err)
		for _, e := range list {
			if e.Line == 0 || strings.ContainsAny(e.Error(), "\n\x1b") {
				t.Fatalf("not one line with a position: %q", e)
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		for name, prefix := range map[string]string{"valid": "service", "wrong": "servce"} {
			text := large(n, prefix)
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				for b.Loop() {
					if _, err := Parse("edge.yaml", text); (err == nil) != (name == "valid") {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
