package gateway

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// maxHashedBody bounds a body that is kept in memory until its hash is known.
const maxHashedBody = 16 << 20

// unsignedHeaders may be changed on the way.
var unsignedHeaders = []string{"Accept-Encoding", "Connection", "Te", "Upgrade"}

// signer returns the AWS secret that the flow uses. A request has room for only one.
func (f *flow) signer() (Secret, bool) {
	if i := slices.IndexFunc(f.secrets, func(secret Secret) bool { return secret.AWS != nil }); i >= 0 {
		return f.secrets[i], true
	}
	return Secret{}, false
}

// dropSignature leaves of a held request's signature only its scope, so that a retry is identical.
func (x *exchange) dropSignature() {
	if _, ok := x.signer(); ok {
		scope, _ := scopeOf(x.header)
		x.header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/00000000/%s/%s/aws4_request", scope.keyID, scope.region, scope.service))
		x.header.Del("X-Amz-Date")
		x.header.Del("Date")
	}
}

// signRequest replaces the client's signature. It runs after any hold, so the date is that of the release.
func (x *exchange) signRequest(secret Secret, header http.Header) *policy.Decision {
	scope, _ := scopeOf(x.header)
	payload := header.Get(payloadHeader)
	if payload == "" || scope.service == "sts" {
		if denial := x.readToSign(); denial != nil {
			return denial
		}
		payload = fmt.Sprintf("%x", sha256.Sum256(x.body.raw))
		if scope.isS3() || header[payloadHeader] != nil {
			header.Set(payloadHeader, payload)
		}
	}
	if scope.service == "sts" && !onlyAsksIdentity(x.request, header, x.body.raw) {
		return deny(CodeIssuesCredentials, "the secret %s signs no call to STS but GetCallerIdentity, since the others hand out real credentials; store the role's own key as a secret", secret.Name)
	}
	given, denial := x.credential(secret)
	if denial != nil {
		return denial
	}
	header.Del("Authorization")
	header.Del("X-Amz-Security-Token")
	target := *x.url
	target.Scheme = "" // or the signer drops a :443 that the Host is sent with
	request := &http.Request{Method: x.request.Method, URL: &target, Host: x.authority, Header: header.Clone(), ContentLength: x.length}
	for _, name := range unsignedHeaders {
		delete(request.Header, name)
	}
	key := aws.Credentials{AccessKeyID: given.AWS.ID, SecretAccessKey: given.AWS.Secret, SessionToken: given.AWS.SessionToken}
	// A signer caches by the key's ID, which tenants choose, so none is shared.
	signer := v4.NewSigner(func(options *v4.SignerOptions) { options.DisableURIPathEscaping = scope.isS3() })
	if signer.SignHTTP(x.ctx, key, request, payload, scope.service, scope.region, time.Now()) != nil {
		return deny(CodeUnsignable, "the request could not be signed with the secret %s", secret.Name)
	}
	maps.Copy(header, request.Header)
	// AWS quotes these two in its errors, and S3 spells the token in hex as well.
	authorization := header.Get("Authorization")
	x.hidden = append(x.hidden, authorization[strings.LastIndexByte(authorization, '=')+1:])
	if key.SessionToken != "" {
		x.hidden = append(x.hidden, key.SessionToken, fmt.Sprintf("% x", key.SessionToken))
	}
	return nil
}

// readToSign brings the whole body into memory, where that of a held request is already.
func (x *exchange) readToSign() *policy.Decision {
	if x.length == 0 || x.passed != nil {
		return nil
	}
	switch denial := x.readWhole(maxHashedBody); {
	case denial == nil:
		return x.findDecoy(x.decidedBy.Load().Decoys, nil, x.body.raw)
	case denial.Code == CodeTooLargeToHold:
		return deny(CodeUnsignable, "a body of over %d bytes is signed only if its SHA-256 is in %s", maxHashedBody, payloadHeader)
	case denial.Code == CodeGatewayLimit:
		return deny(CodeGatewayLimit, "the sandbox has too many bytes waiting to be signed or approved")
	default:
		return denial
	}
}

// spareObject leaves a stored gzip object unmasked. Masking compresses it again, and clients verify its checksum.
func (x *exchange) spareObject(response *http.Response) {
	if _, ok := x.signer(); ok && len(x.secrets) == 1 && response.StatusCode == http.StatusOK && response.Header["Etag"] != nil && response.Header["Content-Encoding"] != nil {
		if scope, _ := scopeOf(x.header); scope.isS3() && response.Header["X-Amz-Request-Id"] != nil {
			x.hidden = nil
		}
	}
}
