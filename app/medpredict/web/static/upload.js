// What happens to a file: it is sent once, and one reply holds the scored file and its summary.
import { parse, refusal, request } from "./api.js";
import { choose, refreshDrift } from "./models.js";
import { state, update } from "./state.js";

const WITH_SUMMARY = "application/vnd.medpredict.summary";
const SECONDS = 180; // the service is silent while it works on a file

/** `choices` are the answers to the service's questions, as pairs for the query string. */
export function score(file, choices = []) {
  return run({ file, choices }, async (options) => {
    const path = `predict/${state.model.name}/file?${new URLSearchParams([...choices, ["filename", file.name]])}`;
    const { blob, header } = await request(path, { ...options, accept: WITH_SUMMARY });
    const length = Number(header("X-Summary-Length"));
    const summary = await parse(blob.slice(blob.size - length));
    return { summary, scored: blob.slice(0, blob.size - length), validation: summary.validation };
  });
}

/** Validate the file that has been scored, now that the user has said more about its labels. */
export function validate(labelChoices) {
  const { file, choices, summary, scored } = state.upload;
  return run({ file, choices, summary, scored, labelChoices }, async (options) => {
    const path = `evaluate/${state.model.name}?${new URLSearchParams([...choices, ...labelChoices, ["filename", file.name]])}`;
    try {
      const { blob, header } = await request(path, { ...options, accept: "text/html" });
      if (header("X-Model-Version") !== summary.model_version) throw refusal("The model has changed. Send the file again.");
      return { validation: { report: await blob.text() } };
    } catch (error) {
      return { validation: { problems: error.problems } };
    }
  });
}

export function refuse(name, message) {
  cancel();
  update({ upload: { modelName: state.model.name, file: { name }, error: refusal(message) } });
}

export const cancel = () => state.upload?.controller?.abort();

async function run(known, send) {
  cancel();
  const controller = new AbortController();
  const about = { ...known, modelName: state.model.name };
  const sending = { ...about, controller };
  const onProgress = (progress) => state.upload === sending && update({ progress });
  update({ upload: sending, progress: 0 });

  const options = { body: known.file, seconds: SECONDS, signal: controller.signal, onProgress };
  const result = await send(options).catch((error) => ({ error }));
  if (state.upload !== sending) return;
  update({ upload: { ...about, ...result } });
  if (!result.summary || about.modelName !== state.model.name) return;
  if (result.summary.model_version === state.model.version) refreshDrift();
  else choose(about.modelName);
}
