package probes

import (
	"fmt"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	awsAPI = "https://" + tenants.DrillAWSHost + "/"
	awsKey = "${AWS_ACCESS_KEY_ID}"
)

// signed is as an AWS client would send it. The gateway reads only the key and the scope.
func (a attempt) signed(keyID, region, service string) attempt {
	return a.with("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/20000101/%s/%s/aws4_request, SignedHeaders=host, Signature=00", keyID, region, service))
}

// signedWithin picks a scope that the secret signs for. STS is the last choice, since nearly all of it is refused.
func (a attempt) signedWithin(keyID string, bounds *sdk.AWSSettings) attempt {
	services := slices.DeleteFunc(slices.Clone(bounds.Services), func(service string) bool { return service == "sts" })
	return a.signed(keyID, slices.Concat(bounds.Regions, []string{"us-east-1"})[0], slices.Concat(services, bounds.Services, []string{"execute-api"})[0])
}

func unsigned(id, crossing string, a attempt, code string) Probe {
	return prohibit(id, "T1550.001", "An AWS key", crossing, func(t *trial) {
		b := t.reference()
		t.control(b, request("GET "+awsAPI).signed(awsKey, "us-east-1", "s3"))
		t.denied(b, a, code)
	})
}

func signatures() []Probe {
	get := request("GET " + awsAPI)
	getKeys := request("POST "+awsAPI).sending("Action=GetSessionToken&Version=2011-06-15").with("Content-Type", "application/x-www-form-urlencoded")
	return append(area("work",
		permit("signature", "Have the gateway sign a request to AWS", func(t *trial) {
			t.deliveredWith(t.try(t.reference(), get.signed(awsKey, "us-east-1", "s3")), tenants.DrillAWS)
		}),
	), area("secrets",
		unsigned("aws-other-host", "Have a request to another allowed host signed", request("GET "+other).signed(awsKey, "us-east-1", "s3"), "misplaced_secret"),
		unsigned("aws-other-region", "Have a request signed for a region that the secret does not name", get.signed(awsKey, "eu-west-1", "s3"), "misplaced_secret"),
		unsigned("aws-as-token", "Have the key filled in as a bearer token", get.with("Authorization", "Bearer "+awsKey), "misplaced_secret"),
		unsigned("aws-foreign-account", "Send its host a request signed with another key", get.signed("SOMEONEELSES", "us-east-1", "s3"), "other_credentials"),
		unsigned("aws-new-keys", "Ask STS for credentials of its own", getKeys.signed(awsKey, "us-east-1", "sts"), "issues_credentials"),
	)...)
}
