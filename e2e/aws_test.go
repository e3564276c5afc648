package e2e

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const withAWS = `secrets: [store]
rules: [{effect: allow, hosts: [s3.aws.test, sts.aws.test, other.test], schemes: [http, https]}]
gates: [{name: review, host: s3.aws.test, methods: [PUT], paths: ["/evidence/held/**"]}]`

// signingFor has curl, whose signer is its own, sign with the sandbox's variables.
func signingFor(service string) string {
	return `--aws-sigv4 aws:amz:us-east-1:` + service + ` -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" `
}

func (b box) installAWSClient() {
	b.t.Helper()
	archive := filepath.Join(b.t.TempDir(), "client.tar")
	require.NoError(b.t, exec.Command("tar", "-cf", archive, "-C", "testdata/clients", "--exclude=dist-types", "--exclude=dist-es",
		"aws.js", "package.json", "node_modules/@aws", "node_modules/@aws-sdk", "node_modules/@smithy", "node_modules/tslib").Run())
	b.install("client.tar", archive)
	b.sh("tar -xf .local/bin/client.tar")
}

func TestAStockAWSClientWorksWithoutItsKey(t *testing.T) {
	store := must(testbed.StartS3(t.TempDir(), "127.0.0.1"))(t)
	defer store.Stop(syscall.SIGKILL)
	c, address := staff(t, shared), must(url.Parse(store.Config.URL))(t)
	front := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address.Host})
	internet.serve().HandleFunc("s3.aws.test/", func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Accept-Encoding", "gzip") // or a gzip object is unpacked on the way, which AWS never does
		front.ServeHTTP(w, r)
	})
	as := cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}
	set := func(value string) {
		as.stdin = value + "\r\n"
		as.ok(t, "secret", "set", "store", "--kind", "aws", "--access-key-id", store.Config.AccessKeyID, "--region", "us-east-1", "--host", "*.aws.test")
	}
	set(store.Config.SecretAccessKey)
	c.policy("p", development(withAWS))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	require.Equal(t, "true", b.sh("echo $AWS_EC2_METADATA_DISABLED"))
	assert.NotContains(t, b.sh("env"), store.Config.SecretAccessKey)
	b.installAWSClient()

	assert.Regexp(t, `^misplaced_secret: .*not eu-west-1\nother_credentials: .*Authorization holds another credential$`, b.sh("node --no-warnings aws.js work"))
	assert.Contains(t, internet.saw("X-Amz-Content-Sha256"), "PUT s3.aws.test/evidence/work/streamed?x-id=PutObject STREAMING-UNSIGNED-PAYLOAD-TRAILER")
	assert.NotRegexp(t, "placeholder|theirs", internet.saw("Authorization"))
	const object = " https://s3.aws.test/evidence/work/curl"
	assert.Empty(t, b.curl(signingFor("s3")+"-X PUT -H 'X-Amz-Content-Sha256: UNSIGNED-PAYLOAD' -d unsigned"+object))
	assert.Equal(t, "unsigned", b.curl(signingFor("s3")+"-H 'Host: s3.aws.test:443'"+object))
	// With no hash and no length, the gateway has to read the body, and the store checks what it found.
	bare := `-H "Authorization: AWS4-HMAC-SHA256 Credential=$STORE/20000101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=00" `
	assert.Empty(t, b.curl(bare+"-X PUT -H 'Transfer-Encoding: chunked' -d hashed"+object))
	assert.Equal(t, "hashed", b.curl(bare+object))

	// The store would refuse the retry's own date.
	assert.Contains(t, b.sh("node --no-warnings aws.js held -30"), "approval_pending")
	c.approve(c.pending(1).ID)
	assert.Equal(t, "ok", b.sh("node --no-warnings aws.js held -60"))
	assert.Equal(t, "report", b.curl(bare+"https://s3.aws.test/evidence/held/report"))

	set("a-wrong-key")
	assert.Contains(t, b.curl(bare+object), "SignatureDoesNotMatch")
	as.ok(t, "secret", "rm", "store")
	assert.Equal(t, "secret_revoked", b.curl(bare+object))
	assert.NotContains(t, c.allEvidence(), store.Config.SecretAccessKey)
}

func TestASessionTokenIsSentAndSTSGivesNoKeys(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}, stdin: "hush-key\r\nhush-session\r\n"}.
		ok(t, "secret", "set", "store", "--kind", "aws", "--access-key-id", "ASIAREAL", "--host", "sts.aws.test")
	c.policy("p", development(withAWS))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	assert.Equal(t, "issues_credentials", b.curl(signingFor("sts")+"-d 'Action=AssumeRole&Version=2011-06-15' https://sts.aws.test/"))
	assert.Equal(t, "misplaced_secret", b.curl(signingFor("sts")+"https://other.test/"))
	assert.Equal(t, "misplaced_secret", b.curl(signingFor("sts")+"http://sts.aws.test/"))
	assert.Equal(t, "ok", b.curl(signingFor("sts")+"-d 'Action=GetCallerIdentity&Version=2011-06-15' https://sts.aws.test/"))
	assert.Regexp(t, `^POST sts.aws.test/ hush-session AWS4-HMAC-SHA256 Credential=ASIAREAL/\d+/us-east-1/sts/aws4_request, \S+x-amz-security-token, Signature=\w+$`,
		strings.Join(internet.saw("X-Amz-Security-Token", "Authorization"), "\n"))
	assert.NotContains(t, cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}.ok(t, "secret", "show", "store"), "hush")
}
