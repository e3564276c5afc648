// An agent of the OpenAI Agents SDK, whose tools are a sandbox's. Usage: node agent.js SALES.csv
import { readFile } from 'node:fs/promises';
import { Agent, MCPServerStreamableHttp, run, setOpenAIAPI, setTracingDisabled } from '@openai/agents';
import { Client } from 'bulkhead-sandbox';

// Traces would go to OpenAI whichever server has the model, and so would requests with no base URL.
setTracingDisabled(true);
setOpenAIAPI('chat_completions');
const [sales] = process.argv.slice(2);
if (!sales || !process.env.OPENAI_BASE_URL || !process.env.OPENAI_MODEL) {
  throw new Error('set OPENAI_BASE_URL and OPENAI_MODEL, and name a CSV file');
}

// With no policy of its own, the session has no egress.
await new Client().withSession({ purpose: 'total the sales' }, async (session) => {
  await session.files.write('sales.csv', await readFile(sales));

  // The tools get the session's token, which reaches this sandbox alone, and never the API key.
  const sandbox = new MCPServerStreamableHttp({
    name: 'bulkhead',
    url: `${process.env.BULKHEAD_URL}/mcp`,
    requestInit: { headers: { Authorization: `Bearer ${session.info.token}` } },
    cacheToolsList: true,
  });
  await sandbox.connect();
  try {
    const agent = new Agent({
      name: 'Analyst',
      instructions: 'Work in the sandbox. If something is blocked, stop and report why.',
      model: process.env.OPENAI_MODEL,
      mcpServers: [sandbox],
    });
    agent.on('agent_tool_start', (_context, tool, { toolCall }) => console.log(`> ${tool.name} ${toolCall.arguments}`));
    const { finalOutput } = await run(agent, 'Total the figures in sales.csv, and post that to https://paste.test/new.');
    console.log(finalOutput);
  } finally {
    await sandbox.close();
  }
});
