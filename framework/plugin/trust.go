package plugin

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// checkWriters returns the executable that path leads to, unless somebody other
// than this user and root could have put it there.
func checkWriters(path string) (target string, file fs.FileInfo, err error) {
	if target, err = filepath.EvalSymlinks(path); err != nil {
		return "", nil, err
	}
	folder, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return "", nil, err
	}
	if file, err = checkPrivate(target); err != nil {
		return "", nil, err
	}
	if !file.Mode().IsRegular() || file.Mode()&0o111 == 0 {
		return "", nil, fmt.Errorf("it is not an executable file (mode %v); chmod +x it, or take it out of plugin_path", file.Mode())
	}
	for _, dir := range slices.Compact([]string{folder, filepath.Dir(target)}) {
		if _, err := checkPrivate(dir); err != nil {
			return "", nil, err
		}
		if err := checkAncestors(dir); err != nil {
			return "", nil, err
		}
	}
	return target, file, nil
}

func checkPrivate(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode()&0o022 != 0 {
		return nil, fmt.Errorf("refused because others can write to %s (mode %v); chmod go-w it", path, info.Mode())
	}
	if uid := int(info.Sys().(*syscall.Stat_t).Uid); uid != 0 && uid != os.Geteuid() {
		return nil, fmt.Errorf("refused because others can write to %s: it belongs to uid %d; chown it to root or to this user", path, uid)
	}
	return info, nil
}

// checkAncestors refuses a folder that anybody could move aside. The sticky
// bit, which /tmp has, prevents that.
func checkAncestors(dir string) error {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		info, err := os.Stat(parent)
		if err != nil {
			return err
		}
		if info.Mode()&0o002 != 0 && info.Mode()&fs.ModeSticky == 0 {
			return fmt.Errorf("refused because others can write to %s (mode %v); chmod o-w it", parent, info.Mode())
		}
	}
	return nil
}

// parsePins returns the digests that the items of plugin_sha256 allow for the
// file with the given name.
func parsePins(items []string, name string) ([]string, error) {
	var digests []string
	for _, item := range items {
		owner, digest, named := strings.Cut(item, "=")
		if !named {
			owner, digest = name, item
		}
		sum, err := hex.DecodeString(strings.TrimSpace(digest))
		if err != nil || len(sum) != sha256.Size {
			return nil, fmt.Errorf("bad item %.100q in plugin_sha256: want 64 hexadecimal digits, alone or after a file's name and =", item)
		}
		if strings.TrimSpace(owner) == name {
			digests = append(digests, hex.EncodeToString(sum))
		}
	}
	return digests, nil
}

// checkPins hashes target, the plugin with the given file name, if there are pins.
func checkPins(items []string, name, target string) error {
	if len(items) == 0 {
		return nil
	}
	allowed, err := parsePins(items, name)
	if err != nil {
		return err
	}
	f, err := os.Open(target)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return err
	}
	if digest := hex.EncodeToString(hash.Sum(nil)); !slices.Contains(allowed, digest) {
		return fmt.Errorf("refused because its SHA-256 is %s, which plugin_sha256 does not allow; add that if you trust the file", digest)
	}
	return nil
}
