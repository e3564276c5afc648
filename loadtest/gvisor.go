package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

// fileWork makes, copies, packs, searches and removes two thousand small files.
const fileWork = `set -e; mkdir tree; for d in $(seq 20); do mkdir tree/$d; for f in $(seq 100); do echo "file $d $f" >tree/$d/$f; done; done
cp -r tree copy; tar cf copy.tar copy; grep -r 'file 7 7' tree >/dev/null; rm -r tree copy copy.tar`

// measureGVisor runs the same scripts in a sandbox and on the host.
func measureGVisor(ctx context.Context, results *report, dev *devproc.Dev) error {
	inside, errInside := newBuilder(ctx, dev)
	compiler, err := devproc.GoCompiler()
	if err := errors.Join(errInside, err, os.Symlink(compiler, filepath.Join(dev.Dir, "compile"))); err != nil {
		return err
	}
	for name, script := range map[string]string{"gvisor_build": build, "gvisor_files": fileWork} {
		sandboxed, host, err := alternate(5, inside(script), func() error {
			cmd := exec.CommandContext(ctx, "bash", "-c", script)
			cmd.Dir = dev.Dir
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
		if err != nil {
			return err
		}
		results.versus(name, sandboxed, host, "on the host")
	}
	return nil
}
