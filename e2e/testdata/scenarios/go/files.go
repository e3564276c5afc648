package main

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func write(files sdk.Files, path, content string) {
	must(files.Write(ctx, path, strings.NewReader(content), 0))
}

func names(files sdk.Files, path string) (all []string) {
	for entry, err := range files.List(ctx, path) {
		all = append(all, must(entry, err).Name)
	}
	return all
}

func files(f fixtures) seen {
	const path = "f/a b&ü.bin"
	must(f.files.Write(ctx, path, strings.NewReader("\x00\xff\n\x80"), 0o600))
	content, info := text(f.files.Read(ctx, path)), must(f.files.Stat(ctx, path))
	must(f.files.Mkdir(ctx, "f/sub"))
	must(f.files.Move(ctx, path, "f/moved"))
	listed := names(f.files, "f")
	check(f.files.Remove(ctx, "f", true))
	return seen{
		"hex": hex.EncodeToString([]byte(content)), "size": info.Size, "mode": info.Mode, "names": listed,
		"missing": classify(problem(f.files.Read(ctx, "f/moved"))),
	}
}

func directories(f fixtures) seen {
	scratch := must(os.OpenRoot(os.Getenv("SCRATCH")))
	defer scratch.Close()
	check(scratch.MkdirAll("up/bin", 0o755))
	check(scratch.WriteFile("up/bin/run", []byte("#!/bin/sh\necho ran\n"), 0o600))
	check(scratch.Chmod("up/bin/run", 0o755))
	check(scratch.Symlink("bin/run", "up/link"))
	check(f.files.UploadDir(ctx, filepath.Join(scratch.Name(), "up"), "tree"))
	result := must(f.client.Exec(ctx, f.id, shell("tree/link && echo new >tree/bin/made")))

	check(scratch.Mkdir("down", 0o755))
	down := must(scratch.OpenRoot("down"))
	defer down.Close()
	check(f.files.DownloadDir(ctx, "tree", down))
	return seen{
		"stdout": result.Stdout, "made": string(must(down.ReadFile("bin/made"))),
		"mode": fmt.Sprintf("%04o", must(down.Stat("bin/run")).Mode().Perm()), "link": must(down.Readlink("link")),
	}
}

func watch(f fixtures) seen {
	must(f.files.Mkdir(ctx, "/tmp/watched"))
	watcher := must(f.files.Watch(ctx, "/tmp/watched", false))
	defer watcher.Close()
	must(f.client.Exec(ctx, f.id, shell("mkdir /tmp/watched/new")))
	change := must(watcher.Next())
	return seen{"type": change.Type, "path": change.Path}
}

func paging(f fixtures) seen {
	must(f.client.Exec(ctx, f.id, shell("mkdir many; cd many; touch $(seq -w 450)")))
	all := names(f.files, "many")
	return seen{"count": len(all), "first": all[0], "last": all[len(all)-1]}
}

func ports(f fixtures) seen {
	write(f.files, "www/page", "served")
	server := must(f.client.ExecStream(ctx, f.id, background("python3 -u -m http.server 8000 -b 127.0.0.1 -d www")))
	defer server.Close()
	for server.Offset == 0 {
		must(server.Next())
	}
	connection := must(f.client.DialPort(ctx, f.id, 8000))
	must(io.WriteString(connection, "GET /page HTTP/1.0\r\n\r\n"))
	_, tunnelBody, _ := strings.Cut(text(connection, connection.CloseWrite()), "\r\n\r\n")

	link := must(f.client.CreateLink(ctx, f.id, sdk.LinkRequest{Port: 8000}))
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, os.Getenv(sdk.EnvURL)+"/page", nil))
	request.Host = must(url.Parse(link.Origin)).Host
	request.Header.Set(sdk.LinkTokenHeader, link.Token)
	linkBody := text(must(http.DefaultClient.Do(request)).Body, nil) //nolint:bodyclose // text closes it
	count := func() int { return len(must(sdk.Collect(f.client.ListLinks(ctx, f.id)))) }
	before := count()
	check(f.client.DeleteLink(ctx, link.ID))
	return seen{
		"tunnel_body": tunnelBody, "link_body": linkBody, "links": []int{before, count()},
		"unopened": classify(problem(f.client.DialPort(ctx, f.id, 8001))),
	}
}
