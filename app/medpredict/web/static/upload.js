// What happens to a file: it is outlined, scored, and validated if it has outcomes. A failure keeps every choice.
import { parse, refusal, request } from "./api.js";
import { fileQuery, isOfRisks, scoringQuery, validationQuery } from "./choices.js";
import { refresh } from "./models.js";
import { state, update } from "./state.js";

const WITH_SUMMARY = "application/vnd.medpredict.summary";
const TYPES = {
  csv: "text/csv",
  xlsx: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
};
const WITHOUT_COLUMNS = ["sheet", "encoding", "prevalence", "horizon", "threshold"];
const SECONDS = 180; // the service is silent while it works on a file

/** A corrected copy of the last file keeps its choices, if its columns are the same. */
export function open(file) {
  const last =
    state.upload?.modelName === state.model.name && state.upload.file.name === file.name
      ? state.upload
      : {};
  return run({ file, choices: last.choices ?? {}, outline: last.outline });
}

export function choose(changes) {
  const upload = {
    ...state.upload,
    choices: { ...state.upload.choices, ...changes },
    isEdited: true,
  };
  if ("sheet" in changes || "encoding" in changes) run(upload);
  else update({ upload });
}

export const apply = () => run(state.upload);
export const cancel = () => state.upload?.controller?.abort();

export function refuse(name, message) {
  cancel();
  update({
    upload: { modelName: state.model.name, file: { name }, choices: {}, error: refusal(message) },
  });
}

/** The scored file of either kind. The other kind is made when it is asked for. */
export async function scoredFile(kind) {
  const { file, modelName, scoring } = state.upload;
  if (kind === scoring.summary.kind) return scoring.blob;
  const { blob, header } = await request(`predict/${modelName}/file?${scoring.query}`, {
    body: file,
    accept: TYPES[kind],
    seconds: SECONDS,
  });
  if (header("X-Model-Version") !== scoring.summary.model_version)
    throw refusal("The model has a new version. Score the file again.");
  return blob;
}

async function run({ file, choices, outline, scoring }) {
  cancel();
  const controller = new AbortController();
  const { name: modelName, version } = state.model;
  const isCurrent = () => state.upload?.controller === controller;
  const onProgress = (progress) => isCurrent() && update({ progress });
  const send = (path, query, accept) =>
    request(`${path}?${new URLSearchParams(query)}`, {
      body: file,
      accept,
      seconds: SECONDS,
      signal: controller.signal,
      onProgress,
    });
  let upload = { file, choices, outline, modelName };
  update({ upload: { ...upload, controller }, progress: 0 });

  try {
    upload = withOutline(
      upload,
      await parse((await send(`models/${modelName}/outline`, fileQuery({ file, choices }))).blob),
    );
    const query = String(new URLSearchParams(scoringQuery(upload)));
    const isScored = scoring?.query === query && scoring.summary.model_version === version;
    if (!isOfRisks(upload))
      upload.scoring = isScored ? scoring : { query, ...(await score(send, modelName, query)) };
    const options = validationQuery(upload);
    const path = isOfRisks(upload) ? "evaluate" : `evaluate/${modelName}`;
    if (options) upload.report = await (await send(path, options, "text/html")).blob.text();
  } catch (error) {
    upload.error = error;
  }
  if (!isCurrent()) return;
  update({ upload });
  refresh();
}

/** Choices of columns hold only while the file has the same ones. A new encoding may respell them. */
function withOutline(upload, outline) {
  const plain = ({ columns }) => columns.map(({ title }) => title.replace(/[^ -~]/g, "")).join();
  const isSame = !upload.outline || plain(upload.outline) === plain(outline);
  const kept = Object.entries(upload.choices).filter(
    ([name]) => isSame || WITHOUT_COLUMNS.includes(name),
  );
  return { ...upload, outline, choices: Object.fromEntries(kept) };
}

async function score(send, modelName, query) {
  const { blob, header } = await send(`predict/${modelName}/file`, query, WITH_SUMMARY);
  const end = blob.size - Number(header("X-Summary-Length"));
  return { summary: await parse(blob.slice(end)), blob: blob.slice(0, end) };
}
