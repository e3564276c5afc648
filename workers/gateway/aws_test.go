package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func signedBy(keyID, scope string, more ...string) []string {
	return append(more, "Authorization", "AWS4-HMAC-SHA256 Credential="+keyID+"/20000101/"+scope+"/aws4_request, SignedHeaders=host, Signature=00")
}

func (w *world) openWithAWS() *box {
	r := rules(`rules: [{name: all, effect: allow, host: "*.test", schemes: [http, https]}]`)
	r.Secrets = []Secret{
		{Name: "any", Placeholder: "bh_any", Hosts: []string{"api.test"}, AWS: &wire.AWSScope{}},
		{Name: "bounded", Placeholder: "bh_bounded", Hosts: []string{"api.test"}, AWS: &wire.AWSScope{Regions: []string{"r"}, Services: []string{"ecr"}}},
	}
	return w.open(r, func(c *SessionConfig) {
		c.Credential = func(context.Context, string) (wire.Credential, error) {
			return wire.Credential{AWS: &wire.AWSKey{ID: "ID", Secret: "real-key", SessionToken: "real-session"}}, nil
		}
	})
}

func TestWhatIsNotSigned(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443", "other.test:443")
	w.serve(echo, "api.test:80")
	client := w.openWithAWS().client(false)
	const api, identity = "https://api.test/", "Action=GetCallerIdentity&Version=2011-06-15"
	for name, c := range map[string]struct {
		code, url, body string
		headers         []string
	}{
		"another host":       {CodeMisplacedSecret, "https://other.test/", "", signedBy("bh_any", "r/s3")},
		"no TLS":             {CodeMisplacedSecret, "http://api.test/", "", signedBy("bh_any", "r/s3")},
		"as a token":         {CodeMisplacedSecret, api, "", []string{"Authorization", "Bearer bh_any"}},
		"beside another key": {CodeMisplacedSecret, api, "", signedBy("theirs", "r/s3", "X-Note", "bh_any")},
		"another region":     {CodeMisplacedSecret, api, "", signedBy("bh_bounded", "elsewhere/ecr")},
		"another service":    {CodeMisplacedSecret, api, "", signedBy("bh_bounded", "r/s3")},
		"another key":        {CodeOtherCredentials, api, "", signedBy("theirs", "r/s3")},
		"another token":      {CodeOtherCredentials, api, "", signedBy("bh_any", "r/s3", "X-Amz-Security-Token", "theirs")},
		"a key in a form":    {CodeOtherCredentials, api, "AWSAccessKeyId=theirs", nil},
		"presigned":          {CodeUnsignable, api + "?X-Amz-Credential=bh_any%2F2000", "", nil},
		"SigV4a":             {CodeUnsignable, api, "", []string{"Authorization", "AWS4-ECDSA-P256-SHA256 Credential=bh_any/20000101/s3/aws4_request"}},
		"signed chunks":      {CodeUnsignable, api, "", signedBy("bh_any", "r/s3", payloadHeader, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD")},
		"a copy":             {CodeUnsignable, api + "a/b", "", signedBy("bh_any", "r/s3", "X-Amz-Copy-Source", "/private/key")},
		"no hash":            {CodeUnsignable, api, "", signedBy("bh_any", "r/s3", payloadHeader, "other")},
		"too large to hash":  {CodeUnsignable, api, strings.Repeat("a", maxHashedBody+1), signedBy("bh_any", "r/lambda", "Expect", "100-continue")},
		"an issuer":          {CodeIssuesCredentials, api, "", signedBy("bh_any", "r/ecr")},
		"STS":                {CodeIssuesCredentials, api, "Action=AssumeRole", signedBy("bh_any", "r/sts", payloadHeader, "UNSIGNED-PAYLOAD")},
		"STS in the query":   {CodeIssuesCredentials, api + "?%41ction=GetSessionToken", identity, signedBy("bh_any", "r/sts")},
		"STS by target":      {CodeIssuesCredentials, api, identity, signedBy("bh_any", "r/sts", "X-Amz-Target", "GetSessionToken")},
		"STS of a store":     {CodeIssuesCredentials, api, "Action=AssumeRole", signedBy("bh_any", "r/s3", "Content-Type", "application/x-www-form-urlencoded")},
	} {
		assert.Equal(t, c.code, client.do("POST", c.url, strings.NewReader(c.body), c.headers...).code, name)
	}
	assert.Equal(t, CodeOtherCredentials, client.get(api+"?x-amz-credential=theirs").code)
	assert.Empty(t, w.seen.all())
	assert.Equal(t, 200, client.get(api, signedBy("bh_bounded", "r/ecr")...).status)
}

func TestASignatureCoversWhatArrivesAndIsMasked(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(func(w http.ResponseWriter, r *http.Request) {
			sent, again := r.Header.Get("Authorization"), r.Clone(r.Context())
			again.Header.Del("Accept-Encoding")
			date, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
			assert.WithinDuration(t, time.Now(), date, time.Minute)
			key := aws.Credentials{AccessKeyID: "ID", SecretAccessKey: "real-key", SessionToken: "real-session"}
			assert.NoError(t, v4.NewSigner().SignHTTP(r.Context(), key, again, fmt.Sprintf("%x", sha256.Sum256(must(io.ReadAll(r.Body)))), "lambda", "r", date))
			assert.Equal(t, again.Header.Get("Authorization"), sent)
			fmt.Fprint(w, sent, " ", r.Header.Get("X-Amz-Security-Token"))
		}, "api.test:443")
		client := w.openWithAWS().client(http2)
		for _, body := range []io.Reader{nil, strings.NewReader("known"), io.MultiReader(strings.NewReader("of unknown length"))} {
			reply := client.do("POST", "https://api.test/functions/a%3Ab?b=1&a=%20", body, signedBy("bh_any", "r/lambda", "X-Amz-Date", "20000101T000000Z")...)
			assert.Regexp(t, `Signature=\*{64} \*{12}$`, reply.body)
		}
	})
}
