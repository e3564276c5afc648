// Runs inside a sandbox. It names no key and no region: the client finds those in its environment.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import * as s3 from '@aws-sdk/client-s3';

const connect = (more) => new s3.S3Client({ endpoint: 'https://s3.aws.test', forcePathStyle: true, maxAttempts: 1, ...more });
const client = connect();
const Bucket = 'evidence';
const put = (Key, Body, more, through = client) => through.send(new s3.PutObjectCommand({ Bucket, Key, Body, ...more }));
const get = async (Key) => Buffer.from(await (await client.send(new s3.GetObjectCommand({ Bucket, Key }))).Body.transformToByteArray());
const outcome = (call) => call.then(() => 'ok', (error) => `${error.name}: ${error.message}`);

const steps = {
  async work() {
    const odd = 'work/a b+c=ü(1)$&.txt';
    await put(odd, 'hashed', { Metadata: { note: 'two  spaces' } });
    assert.equal(String(await get(odd)), 'hashed');

    const large = randomBytes(300_000);
    await put('work/streamed', Readable.from([large.subarray(0, 100_000), large.subarray(100_000)]), { ContentLength: large.length });
    assert.deepEqual(await get('work/streamed'), large);

    const packed = gzipSync('packed '.repeat(1000));
    await put('work/packed', packed, { ContentEncoding: 'gzip' });
    assert.deepEqual(await get('work/packed'), packed);

    const upload = { Bucket, Key: 'work/parts' };
    const { UploadId } = await client.send(new s3.CreateMultipartUploadCommand(upload));
    const { ETag } = await client.send(new s3.UploadPartCommand({ ...upload, UploadId, PartNumber: 1, Body: 'part' }));
    await client.send(new s3.CompleteMultipartUploadCommand({ ...upload, UploadId, MultipartUpload: { Parts: [{ ETag, PartNumber: 1 }] } }));

    const { Contents } = await client.send(new s3.ListObjectsV2Command({ Bucket, Prefix: 'work/a b+' }));
    assert.deepEqual(Contents.map(({ Key }) => Key), [odd]);
    await client.send(new s3.DeleteObjectsCommand({ Bucket, Delete: { Objects: [{ Key: odd }] } }));

    console.log(await outcome(put('work/x', 'x', {}, connect({ region: 'eu-west-1' }))));
    console.log(await outcome(put('work/x', 'x', {}, connect({ credentials: { accessKeyId: 'theirs', secretAccessKey: 'theirs' } }))));
  },
  // Each try is signed at another time, as a retry would be.
  async held(minutes) {
    const impatient = connect({ systemClockOffset: Number(minutes) * 60_000 });
    impatient.middlewareStack.add((next) => (call) => {
      call.request.headers['bulkhead-wait'] = '0';
      return next(call);
    }, { step: 'build' });
    console.log(await outcome(put('held/report', 'report', {}, impatient)));
  },
};
await steps[process.argv[2]](process.argv[3]);
