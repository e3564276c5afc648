package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	staticlayer "github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var unprivileged = v1.Config{User: "1000"}

func TestAnImagesSettingsApply(t *testing.T) {
	c, d, ctx := staff(t, shared), newDepot(t), t.Context()
	tools := busybox(t, "sh cat id pwd")
	digest := d.push("small:1", imageOf(t, v1.Config{User: "app", WorkingDir: "/srv", Env: []string{"PATH=/bin", "A=image", "B=image", "C=image"}}, tools,
		layerOf("srv/", "", "srv/gone", "x", "etc/passwd", "app:x:70:71::/srv:/bin/sh\n", "lib/apk/db/installed", "P:musl\nV:1.2.5-r0\nA:x86_64\n"),
		layerOf("srv/.wh.gone", "")))
	d.busy.Store(2)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Image: "registry.test/small:1", Env: map[string]string{"B": "create", "C": "create"}})
	assert.Equal(t, digest, b.Image)
	for _, pause := range []sdk.PauseRequest{{}, {DiskOnly: true}} {
		assert.Equal(t, "image create exec 70 71 /srv /srv *\n", b.exec(sdk.ExecRequest{Command: "echo $A $B $C $(id -u) $(id -g) $(pwd) $HOME *", Env: map[string]string{"C": "exec"}}).Stdout)
		b.pause(pause)
		b.resume()
	}
	assert.Equal(t, "image create /srv", b.sh("echo $A $B $(pwd)"))

	pinned := c.template("small", sdk.TemplateSource{Image: "registry.test/small:1"})
	assert.Equal(t, "registry.test/small@"+digest, pinned.Origin)
	d.push("small:1", imageOf(t, v1.Config{}, tools))
	assert.Equal(t, "app", newBoxOn(t, c.backend, sdk.SessionRequest{Template: "small"}).sh("id -un"), "the tag has moved, and the template has not")
	assert.Contains(t, readAll(c.owner.ListPackages(ctx, "small"))(t), "pkg:apk/alpine/musl@1.2.5-r0")
	assert.Equal(t, 1, d.pulls(tools))

	d.push("bare", imageOf(t, v1.Config{}, busybox(t, "id")))
	c.policy("rootless", noEgress)
	bare := sdk.SessionRequest{Image: "registry.test/bare", Policy: "rootless"}
	assert.Contains(t, requireProblem(t, failure(c.backend.CreateSession(ctx, bare)), sdk.CodeForbidden).Detail, "root")
	bare.User = "1000"
	b = newBoxOn(t, c.backend, bare)
	assert.Equal(t, "1000\n", b.exec(sdk.ExecRequest{Argv: []string{"id", "-u"}}).Stdout)
	b.write("/tmp/file", "no shell")
	assert.Equal(t, "no shell", b.read("/tmp/file"))
	assert.ErrorContains(t, failure(c.backend.Exec(ctx, b.ID, sdk.ExecRequest{Command: "true"})), "/bin/sh")
	assert.Equal(t, "0\n", newBox(t, sdk.SessionRequest{Image: "registry.test/bare"}).exec(sdk.ExecRequest{Argv: []string{"id", "-u"}}).Stdout)
}

func TestAPrivateImageIsItsTenantsAlone(t *testing.T) {
	owner, rival, d, ctx := staff(t, shared), staff(t, shared), newDepot(t), t.Context()
	tools, secret := busybox(t, "sh cat"), layerOf("secret", rand.Text())
	image := imageOf(t, unprivileged, tools, secret)
	reference := "registry.test/private/app@" + d.push("private/app", image)
	owner.secret("login", "robot:hush", onHosts("registry.test"))
	owner.secret("elsewhere", "robot:hush", onHosts("other.test"))
	assert.ErrorContains(t, failure(owner.backend.CreateSession(ctx, sdk.SessionRequest{Image: reference, RegistrySecret: "elsewhere"})), "not for the host")
	b := newBoxOn(t, owner.backend, sdk.SessionRequest{Image: reference, RegistrySecret: "login"})
	b.sh("cat /secret")
	assert.NotContains(t, string(must(json.Marshal(records(t, owner.owner, sdk.RecordFilter{})))(t)), "hush")
	assert.ErrorContains(t, failure(rival.backend.CreateSession(ctx, sdk.SessionRequest{Image: reference})), "other credentials")

	// The rival's own registry serves a manifest that names the layers which the worker has.
	rival.secret("login", "any:thing", onHosts("other.test"))
	mux := internet.serve()
	mux.Handle("other.test/v2/app/blobs/", http.NotFoundHandler())
	static(mux, string(types.DockerManifestSchema2), map[string]string{
		"other.test/v2/app/manifests/":                                    string(must(image.RawManifest())(t)),
		"other.test/v2/app/blobs/" + must(image.ConfigName())(t).String(): string(must(image.RawConfigFile())(t)),
	})
	for _, login := range []string{"", "login"} {
		requireProblem(t, failure(rival.backend.CreateSession(ctx, sdk.SessionRequest{Image: "other.test/app", RegistrySecret: login})), sdk.CodeImageUnavailable)
	}
	assert.Contains(t, requireProblem(t, failure(rival.backend.CreateSession(ctx, sdk.SessionRequest{Image: d.host() + "/private/app"})), sdk.CodeForbidden).Detail, "loopback")
}

// cosign can reach nothing but loopback, since its proxy for all else is a closed port there.
func cosign(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd, closed := exec.CommandContext(t.Context(), tool(t, "cosign"), args...), "http://"+testbed.FreeAddress()
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "COSIGN_PASSWORD=", "HTTP_PROXY=" + closed, "HTTPS_PROXY=" + closed}
	result := finish(t, cmd)
	require.Zero(t, result.status, result.stderr)
}

func TestAStrictTierTakesOnlySignedImages(t *testing.T) {
	c, d, ctx, dir := staff(t, shared), newDepot(t), t.Context(), t.TempDir()
	tools := busybox(t, "sh")
	for _, key := range []string{"ours", "theirs"} {
		cosign(t, dir, "generate-key-pair", "--output-key-prefix", key)
	}
	push := func(repository, key string, flags ...string) {
		digest := d.push(repository, imageOf(t, unprivileged, tools, layerOf("name", repository)))
		if key != "" {
			cosign(t, dir, append([]string{"sign", "--yes", "--key", key + ".key", "--use-signing-config=false", "--tlog-upload=false", d.host() + "/" + repository + "@" + digest}, flags...)...)
		}
	}
	push("team/bundled", "ours")
	push("team/tagged", "ours", "--new-bundle-format=false")
	push("team/foreign", "theirs")
	push("team/unsigned", "")
	c.policy("keyless", "{version: 1, tier: assurance}")
	c.policy("p", fmt.Sprintf("{version: 1, tier: assurance, images: {registries: [registry.test/team], keys: [%q]}}", must(os.ReadFile(filepath.Join(dir, "ours.pub")))(t)))
	must(c.owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Policies: []string{"*"}, Tier: policy.TierAssurance}))(t)
	try := func(policy, image string) error {
		return failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Policy: policy, Image: "registry.test/" + image}))
	}
	require.NoError(t, try("p", "team/bundled"))
	require.NoError(t, try("p", "team/tagged"))
	for _, image := range []string{"team/foreign", "team/unsigned"} {
		assert.ErrorContains(t, try("p", image), "no cosign signature")
	}
	assert.ErrorContains(t, try("keyless", "team/bundled"), "only signed images")
	assert.ErrorContains(t, try("p", "teammate/x"), "only from registry.test/team")
	assert.NotContains(t, strings.Join(internet.saw(), "\n"), "teammate", "the registry is not even asked")

	// A signature is good for the one digest that it names.
	signed, unsigned := must(crane.Digest(d.host()+"/team/tagged"))(t), must(crane.Digest(d.host()+"/team/unsigned"))(t)
	tagOf := func(digest string) string { return ":" + strings.Replace(digest, ":", "-", 1) + ".sig" }
	require.NoError(t, crane.Copy(d.host()+"/team/tagged"+tagOf(signed), d.host()+"/team/unsigned"+tagOf(unsigned)))
	assert.ErrorContains(t, try("p", "team/unsigned@"+unsigned), "no cosign signature")
}

func TestAWorkerEvictsLayersAndRefusesBadOnes(t *testing.T) {
	const imageMiB, cacheMiB = 8, 24
	d, ctx := newDepot(t), t.Context()
	dev := ownDeployment(t, internet.Config+fmt.Sprintf("images: {cache_mib: %d, max_mib: 16, fetch_timeout: 5s, mirrors: ['other.test=%s']}", cacheMiB, d.direct.URL), "")
	c, tools := staff(t, dev.Dev), busybox(t, "sh cat wc")
	start := func(i int) box {
		b := newBoxOn(t, c.backend, sdk.SessionRequest{Image: fmt.Sprint("registry.test/task:", i)})
		require.Equal(t, fmt.Sprint(imageMiB<<20), b.sh(fmt.Sprint("cat /data", i, " | wc -c")))
		return b
	}
	var own []v1.Layer
	for i := range 3 * cacheMiB / imageMiB {
		own = append(own, layerOf(fmt.Sprint("data", i), strings.Repeat("x", imageMiB<<20)))
		d.push(fmt.Sprint("task:", i), imageOf(t, unprivileged, tools, own[i]))
	}
	kept := start(0)
	for i := 1; i < len(own); i++ {
		start(i).end()
	}
	cached := must(filepath.Glob(filepath.Join(dev.Layout().Data, "*", "*", "data?")))(t)
	assert.True(t, len(cached) > 0 && len(cached)*imageMiB <= cacheMiB, cached)
	kept.sh("cat /data0 >/dev/null")
	start(len(own) - 1)
	start(1)
	assert.Equal(t, []int{1, 1, 2}, []int{d.pulls(tools), d.pulls(own[len(own)-1]), d.pulls(own[1])})

	d.push("mirrored", imageOf(t, unprivileged, tools, layerOf("from", "the mirror")))
	assert.Equal(t, "the mirror", newBoxOn(t, c.backend, sdk.SessionRequest{Image: "other.test/mirrored"}).read("/from"))

	var bomb bytes.Buffer
	packing := gzip.NewWriter(&bomb)
	must(packing.Write(tarOf("zeros", string(make([]byte, 32<<20)))))(t)
	require.NoError(t, packing.Close())
	outside := filepath.Join(t.TempDir(), "outside")
	for cause, layer := range map[string]v1.Layer{
		"more than the limit of 16 MiB": staticlayer.NewLayer(bomb.Bytes(), types.OCILayer),
		"the limit is 16":               layerOf("large", strings.Repeat("x", 17<<20)),
		"outside the image":             layerOf("../../.."+outside, "x"),
		"a directory and a link":        layerOf("up", "->"+filepath.Dir(outside), "up/outside", "x"),
		"invalid tar header":            staticlayer.NewLayer(bytes.Repeat([]byte("junk"), 1000), types.OCILayer),
	} {
		d.push("bad", imageOf(t, unprivileged, layer))
		_, _, err := c.build("bad", sdk.BuildRequest{TemplateSource: sdk.TemplateSource{Image: "registry.test/bad"}})
		assert.Contains(t, requireProblem(t, err, sdk.CodeBuildFailed).Detail, cause)
	}
	assert.NoFileExists(t, outside)
	requireProblem(t, failure(c.owner.GetTemplate(ctx, "bad")), sdk.CodeNotFound)
	assert.Empty(t, must(filepath.Glob(filepath.Join(dev.Layout().Data, "*", "partial-*")))(t))
}

func TestATemplateFromAnArchive(t *testing.T) {
	c := staff(t, shared)
	var saved bytes.Buffer
	require.NoError(t, tarball.Write(name.MustParseReference("saved:1"), imageOf(t, unprivileged, busybox(t, "sh")), &saved))
	c.template("saved", sdk.TemplateSource{Archive: c.upload(saved.Bytes())})
	assert.Equal(t, "/bin/busybox /bin/sh", newBoxOn(t, c.backend, sdk.SessionRequest{Template: "saved"}).sh("echo /bin/*"))
	assert.Equal(t, 1, must(c.owner.PrefetchTemplate(t.Context(), "saved", sdk.Prefetch{}))(t).Workers)
	for cause, content := range map[string][]byte{"tar archive": saved.Bytes()[:saved.Len()/2], "manifest.json": tarOf("file", "x")} {
		_, _, err := c.build("saved", sdk.BuildRequest{TemplateSource: sdk.TemplateSource{Archive: c.upload(content)}})
		assert.ErrorContains(t, err, cause)
	}
	newBoxOn(t, c.backend, sdk.SessionRequest{Template: "saved"})
	_, _, err := staff(t, shared).build("taken", sdk.BuildRequest{TemplateSource: sdk.TemplateSource{Archive: c.upload(saved.Bytes())}})
	assert.ErrorContains(t, err, "there is no upload")
}

func TestAQueuedCreateWaitsForItsImage(t *testing.T) {
	c, d := staff(t, shared), newDepot(t)
	d.push("queued", imageOf(t, unprivileged, busybox(t, "sh"), layerOf("name", t.Name())))
	queued := must(c.backend.CreateSession(t.Context(), sdk.SessionRequest{Image: "registry.test/queued", QueueSeconds: 60}))(t)
	assert.Equal(t, sdk.StateQueued, queued.State)
	b := box{queued, t, c.backend, c.backend.Files(queued.ID)}
	eventually(t, "it runs", func() bool { return b.current().State == sdk.StateRunning })
	assert.Equal(t, t.Name(), b.read("/name"))
}
