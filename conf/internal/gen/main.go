// Command gen writes the config reference and the JSON Schema from package
// conf's structs. Its argument is the root of the checkout.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gen ROOT")
	}
	files, err := generate(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for path, content := range files {
		if err := os.WriteFile(path, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns the content of each generated file, by its path.
func generate(root string) (map[string][]byte, error) {
	docs, err := readComments(filepath.Join(root, "conf"))
	if err != nil {
		return nil, err
	}
	schema, err := buildSchema(docs)
	return map[string][]byte{
		filepath.Join(root, "docs", "reference.md"):     buildReference(docs),
		filepath.Join(root, "docs", "edge.schema.json"): schema,
	}, err
}

// comments has the text of each key's comment on one line, by "Struct.Field".
type comments map[string]string

func readComments(dir string) (comments, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	docs := comments{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if t, ok := node.(*ast.TypeSpec); ok {
				if err := docs.add(t); err != nil {
					return nil, err
				}
			}
		}
	}
	return docs, nil
}

func (docs comments) add(t *ast.TypeSpec) error {
	s, ok := t.Type.(*ast.StructType)
	if !ok {
		return nil
	}
	for _, field := range s.Fields.List {
		if field.Tag == nil || len(field.Names) == 0 || strings.Contains(field.Tag.Value, `yaml:"-"`) {
			continue
		}
		name := t.Name.Name + "." + field.Names[0].Name
		if docs[name] = strings.Join(strings.Fields(field.Doc.Text()), " "); docs[name] == "" {
			return fmt.Errorf("%s has no comment, which would be its documentation", name)
		}
	}
	return nil
}
