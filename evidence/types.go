package evidence

import (
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
)

// Types lists every type of record. A search for any other is a mistake, and says so.
var Types = strings.Fields(`
	session.create session.admit session.start session.extend session.end session.seal session.oom
	session.pause session.resume session.fork snapshot.create snapshot.read snapshot.delete
	template.build template.put template.delete image.resolve upload.create volume.create volume.save volume.delete
	link.create link.delete port.open port.request port.close
	task.create task.end token.mint token.renew token.revoke
	command.start command.write command.input command.signal command.resize command.read command.exit terminal.output
	context.create context.list context.interrupt context.restart context.delete
	file.read file.write file.transfer file.stat file.list file.watch file.mkdir file.move file.remove
	artifact.create artifact.read artifact.delete
	process.exec process.connect process.privilege process.syscall gap
	egress.lookup egress.request egress.connect egress.secret egress.result egress.cut model.prompt model.reply
	policy.put policy.delete secret.put secret.revoke secret.mint session.narrow session.inject task.mark task.repin
	approval.request approval.approve approval.deny approval.release approval.expire approval.void
	kill.create kill.lift kill.drill session.quarantine session.halt session.release person.break_glass
	agent.prompt agent.tool_call agent.output agent.refusal
	claim.put claim.delete assurance.start assurance.inspect assurance.report exception.request exception.remove
	api.refusal finding finding.acknowledge
	tenant.create tenant.change quota.set person.sign_in person.sign_out person.device
	member.join member.change member.remove invitation.create invitation.revoke issuer.put issuer.delete
	account.create account.change account.delete key.create key.rotate key.revoke
	evidence.export evidence.read evidence.erase evidence.retention evidence.rotate
	hold.place hold.release webhook.create webhook.delete`)

// typesIn expands families, such as process, and lists with commas.
func typesIn(wanted []string) (types []string) {
	for _, name := range strings.Split(strings.Join(wanted, ","), ",") {
		for _, known := range Types {
			if known == name || strings.HasPrefix(known, name+".") {
				types = append(types, known)
			}
		}
	}
	return types
}

// CheckTypes refuses a name that is no type or family.
func CheckTypes(field string, wanted []string) error {
	for _, list := range wanted {
		for name := range strings.SplitSeq(list, ",") {
			if typesIn([]string{name}) == nil {
				return problem.Invalid(field, "%.100q is no type of record, nor a family such as command or process", name)
			}
		}
	}
	return nil
}
