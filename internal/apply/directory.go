// Package apply makes a tenant match a directory of files. Load checks the files, Observe reads
// the server, NewPlan compares the two without any I/O, and Plan.Run makes the changes.
package apply

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// The parts of a directory, each named as its file is.
const (
	partPolicies = "policies"
	partCeiling  = "ceiling"
	partAccounts = "accounts"
	partQuotas   = "quotas"
	partWebhooks = "webhooks"
)

// Parts are all that a directory can hold.
var Parts = []string{partPolicies, partCeiling, partAccounts, partQuotas, partWebhooks}

const testsSuffix = ".tests"

// Directory is what the files ask for.
type Directory struct {
	// has holds the parts that are there. The others are not the directory's to manage.
	has      map[string]bool
	policies map[string]document
	ceiling  document
	accounts []account
	quotas   []quota
	webhooks []webhook
}

type document struct {
	*policy.Policy
	source []byte
}

// place is where something was asked for.
type place struct {
	file string
	line int
}

func (p place) fault(format string, args ...any) policy.Fault {
	return policy.Fault{File: p.file, Line: p.line, Message: fmt.Sprintf(format, args...)}
}

// loader goes on after a fault, so that all are reported at once.
type loader struct {
	Directory
	faults policy.Faults
}

// Load reads and checks a whole directory. Its error is policy.Faults.
func Load(dir string) (*Directory, error) {
	l := &loader{Directory: Directory{has: map[string]bool{}, policies: map[string]document{}}}
	files := l.list(dir, partPolicies)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := files[name]
		switch l.has[strings.TrimSuffix(name, "/")] = true; name {
		case partPolicies + "/":
			l.loadPolicies(path)
		case partCeiling:
			l.ceiling = l.document(path, policy.ParseLimit)
		case partAccounts:
			l.accounts = settings(l, path, readAccounts)
		case partQuotas:
			l.quotas = settings(l, path, readQuotas)
		case partWebhooks:
			l.webhooks = settings(l, path, readWebhooks)
		default:
			l.fault(path, "this would not be applied; use policies/NAME.yaml, ceiling.yaml, accounts.yaml, quotas.yaml or webhooks.yaml")
		}
	}
	if len(files) == 0 && l.faults == nil {
		l.fault(dir, "there is nothing here to apply; add policies/NAME.yaml, for one")
	}
	if l.faults != nil {
		return nil, l.faults
	}
	return &l.Directory, nil
}

func (l *loader) fault(path, format string, args ...any) {
	l.faults = append(l.faults, place{file: path}.fault(format, args...))
}

// ok keeps the faults in err, and reports whether there were none.
func (l *loader) ok(path string, err error) bool {
	if faults, found := errors.AsType[policy.Faults](err); found {
		l.faults = append(l.faults, faults...)
	} else if failure, found := errors.AsType[*fs.PathError](err); found {
		l.fault(path, "%v", failure.Err)
	} else if err != nil {
		l.fault(path, "%v", err)
	}
	return err == nil
}

// list returns the paths of a folder's files by their names without the ending, and that of
// its one permitted subfolder by its name and a slash. All else is a fault, but for notes and dotfiles.
func (l *loader) list(dir, subfolder string) map[string]string {
	entries, err := os.ReadDir(dir)
	l.ok(dir, err)
	files := map[string]string{}
	for _, entry := range entries {
		path, ending := filepath.Join(dir, entry.Name()), filepath.Ext(entry.Name())
		name := strings.TrimSuffix(entry.Name(), ending)
		if strings.HasPrefix(entry.Name(), ".") || strings.EqualFold(ending, ".md") {
			continue
		}
		switch info, err := os.Stat(path); {
		case !l.ok(path, err):
		case info.IsDir() && entry.Name() == subfolder:
			files[subfolder+"/"] = path
		case info.IsDir():
			l.fault(path, "this folder would not be applied; the only one is policies, which holds only files")
		case !info.Mode().IsRegular() || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(ending)):
			l.fault(path, "this would not be applied, as it is not a .yaml, .yml or .json file; rename or move it")
		case files[name] != "":
			l.fault(path, "%s has the same name; keep one", filepath.Base(files[name]))
		default:
			files[name] = path
		}
	}
	return files
}

// read takes no more of a file than shows that it is too large.
func (l *loader) read(path string) (source []byte, ok bool) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		source, err = io.ReadAll(io.LimitReader(file, 4*policy.MaxSource))
	}
	return source, l.ok(path, err)
}

// document has no Policy after a fault.
func (l *loader) document(path string, parse func(string, []byte) (*policy.Policy, error)) document {
	source, ok := l.read(path)
	if !ok {
		return document{}
	}
	parsed, err := parse(path, source)
	l.ok(path, err)
	return document{parsed, source}
}

func (l *loader) loadPolicies(dir string) {
	files := l.list(dir, "")
	for _, name := range slices.Sorted(maps.Keys(files)) { // so a policy comes before its tests
		path := files[name]
		switch tested, isTests := strings.CutSuffix(name, testsSuffix); {
		case isTests && files[tested] == "":
			l.fault(path, "there is no policy %q here for these tests", tested)
		case isTests:
			l.test(l.policies[tested].Policy, path)
		case name == tenants.DefaultPolicy:
			l.fault(path, "the policy %s is built in; rename the file", name)
		case !policy.StoredName.MatchString(name):
			l.fault(path, "a policy's name must be 1 to 63 letters, digits and _ . -; rename the file")
		default:
			l.policies[name] = l.document(path, policy.Parse)
		}
	}
}

func (l *loader) test(p *policy.Policy, path string) {
	source, ok := l.read(path)
	if !ok || p == nil {
		return
	}
	results, err := policy.RunTests(p, path, source)
	l.ok(path, err)
	for _, result := range results {
		if !result.Passed {
			l.faults = append(l.faults, place{path, result.Line}.fault("%s: %s", result.Name, result.Failure))
		}
	}
}
