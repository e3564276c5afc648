package report

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"golang.org/x/mod/sumdb/note"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
	predicateType = "urn:bulkhead:assurance:v1"
)

// statement is in-toto's. Its subjects are what a deployment pipeline would look a report up by.
type statement struct {
	Type          string     `json:"_type"`
	Subject       []resource `json:"subject"`
	PredicateType string     `json:"predicateType"`
	Predicate     *sdk.Run   `json:"predicate"`
}

type resource struct {
	Name   string            `json:"name"`
	Digest map[string]string `json:"digest"`
}

func keyID(name string, hash uint32) string { return fmt.Sprintf("%s+%08x", name, hash) }

// Sign returns a report as a DSSE envelope. What is signed starts with DSSEv1, so it can never be taken for a checkpoint.
func Sign(r *sdk.Run, signer note.Signer) ([]byte, error) {
	signed := statement{Type: statementType, PredicateType: predicateType, Predicate: r}
	for _, subject := range [][2]string{{"image", r.Envelope.Image}, {"policy", r.Envelope.PolicyDigest}, {"runtime", r.Envelope.GVisorDigest}} {
		algorithm, sum, _ := strings.Cut(subject[1], ":")
		signed.Subject = append(signed.Subject, resource{subject[0], map[string]string{algorithm: sum}})
	}
	payload, errPayload := json.Marshal(signed)
	signature, errSign := signer.Sign(dsse.PAE(payloadType, payload))
	envelope, err := json.Marshal(dsse.Envelope{
		PayloadType: payloadType, Payload: base64.StdEncoding.EncodeToString(payload),
		Signatures: []dsse.Signature{{KeyID: keyID(signer.Name(), signer.KeyHash()), Sig: base64.StdEncoding.EncodeToString(signature)}},
	})
	return append(envelope, '\n'), cmp.Or(errPayload, errSign, err)
}

func unwrap(saved []byte) (envelope dsse.Envelope, payload []byte, err error) {
	if json.Unmarshal(proof.Tidy(saved), &envelope) != nil || envelope.PayloadType != payloadType {
		return envelope, nil, errors.New("it is not a signed statement, as --statement saves one")
	}
	payload, err = envelope.DecodeB64Payload()
	return envelope, payload, err
}

func predicateOf(payload []byte) (*sdk.Run, error) {
	var signed statement
	if json.Unmarshal(payload, &signed) != nil || signed.Type != statementType || signed.PredicateType != predicateType || signed.Predicate == nil {
		return nil, errors.New("the statement is not an assurance report")
	}
	return signed.Predicate, nil
}

// Verify returns the report in a statement that the key has signed.
func Verify(saved []byte, verifierKey string) (*sdk.Run, error) {
	verifier, err := note.NewVerifier(strings.TrimSpace(string(proof.Tidy([]byte(verifierKey)))))
	if err != nil {
		return nil, errors.New("the key is not a verifier key, as `bulkhead evidence key` prints one")
	}
	envelope, payload, err := unwrap(saved)
	if err != nil {
		return nil, err
	}
	failure := errors.New("it has no signature")
	for _, signature := range envelope.Signatures {
		raw, _ := base64.StdEncoding.DecodeString(signature.Sig)
		if verifier.Verify(dsse.PAE(payloadType, payload), raw) {
			return predicateOf(payload)
		} else if failure = errors.New("it has been changed since it was signed"); signature.KeyID != keyID(verifier.Name(), verifier.KeyHash()) {
			failure = fmt.Errorf("it names another key, %.100s; `bulkhead evidence key ls` lists a tenant's earlier ones", signature.KeyID)
		}
	}
	return nil, failure
}

// Unverified reads a report from a statement or from its own JSON, and checks no signature.
func Unverified(saved []byte) (*sdk.Run, error) {
	if _, payload, err := unwrap(saved); err == nil {
		return predicateOf(payload)
	}
	var plain sdk.Run
	if json.Unmarshal(proof.Tidy(saved), &plain) != nil || plain.ID == "" || plain.State != sdk.RunFinished {
		return nil, errors.New("it is not the report of a finished run, as JSON or as a statement")
	}
	return &plain, nil
}
