// Package bounded reads what a user names whole, and refuses what is too long instead of cutting it.
package bounded

import (
	"fmt"
	"io"
	"os"
)

// ReadAll reads at most mib MiB.
func ReadAll(r io.Reader, mib int) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, int64(mib)<<20+1))
	if len(content) > mib<<20 {
		return nil, fmt.Errorf("it is over the limit of %d MiB", mib)
	}
	return content, err
}

// ReadFile is ReadAll for a file, which may be a pipe or a device.
func ReadFile(path string, mib int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAll(file, mib)
	if _, named := err.(*os.PathError); err != nil && !named { //nolint:errorlint // it comes straight from the file
		err = fmt.Errorf("%s: %w", path, err)
	}
	return content, err
}
