// What happens to a file: it is outlined, scored, and validated if it has outcomes.
//
// An upload is a file, the version of the model that read it, and the choices about it. Any change
// makes a new upload. A result holds the upload that made it, and is current only beside that one.
import { parse, pinned, Refusal, request } from "./api.js";
import * as choice from "./choices.js";
import { refresh } from "./models.js";
import { state, update } from "./state.js";
import { count } from "./wording.js";

const WITH_SUMMARY = "application/vnd.medpredict.summary";
const SECONDS = 180; // the service is silent while it works on a file
const KEPT = "The headers are the same as before, so your choices were kept. Check them.";
const CHECK = "The new version has other measurements or units. Check their columns, and Apply.";

const counted = new Set(); // the files that have been scored once, and so counted as traffic

export function currentUpload() {
  return state.upload?.model.name === state.model?.name ? state.upload : null;
}

export const isOutdated = (upload) => upload.model.version !== state.model.version;

export function currentResult() {
  const upload = currentUpload();
  const isCurrent = upload && state.result?.upload === upload && !isOutdated(upload);
  return isCurrent ? state.result : null;
}

/** `earlier` is the last upload that had columns. Its choices may carry over. */
function blankUpload(file) {
  const last = currentUpload();
  const earlier = last?.outline ? last : last?.earlier;
  return { file, model: state.model, choices: choice.NO_CHOICES, typed: {}, sheets: [], earlier };
}

export const open = (file) => run(blankUpload(file));

export function refuse(name, message) {
  cancel();
  const upload = blankUpload({ name });
  update({ upload, result: { upload, error: new Refusal(message) }, transfer: null });
}

export const cancel = () => state.transfer?.controller.abort();

function change(changes) {
  cancel();
  update({ upload: { ...state.upload, ...changes }, transfer: null });
}

export const choose = (changes) => change({ choices: { ...state.upload.choices, ...changes } });
export const type = (key, text) => change({ typed: { ...state.upload.typed, [key]: text } });

/** Another sheet or encoding may have other columns, so the file is outlined afresh. */
export function readAgain(changes) {
  const { file, bytes, sheets, choices } = state.upload;
  const source = { sheet: choices.sheet, encoding: choices.encoding, ...changes };
  const fresh = { bytes, sheets, choices: { ...choice.NO_CHOICES, ...source } };
  return run({ ...blankUpload(file), ...fresh });
}

/** If a new version has other measurements or units, their columns must be looked at again. */
export function apply() {
  const { upload, model } = state;
  if (!haveSameUnits(upload.model, model)) {
    const choices = { ...upload.choices, features: new Map() };
    return run({ ...upload, model, choices, note: CHECK });
  }
  const places = [...upload.choices.features];
  const features = new Map(places.filter(([, { column }]) => column !== undefined));
  return run({ ...upload, model, choices: { ...upload.choices, features }, note: "" });
}

function haveSameUnits(a, b) {
  const units = ({ name, unit, otherUnits }) => [name, unit, otherUnits];
  return JSON.stringify(a.features.map(units)) === JSON.stringify(b.features.map(units));
}

async function run(first) {
  cancel();
  const controller = new AbortController();
  const isWanted = () => state.transfer?.controller === controller;
  const onProgress = (progress) => isWanted() && update({ transfer: { controller, progress } });
  const options = { signal: controller.signal, onProgress };
  const result = { upload: first };
  const lastScoring = state.result?.scoring;
  update({ upload: first, result: null, transfer: { controller, progress: 0 } });

  try {
    result.upload = { ...first, bytes: await bytesOf(first) };
    result.upload = await outlined(result.upload, options);
    if (carriesOver(first.earlier, result.upload)) {
      result.upload = withChoicesOf(first.earlier, result.upload);
      if (result.upload.choices.features.size) {
        result.upload = await outlined(result.upload, options);
      }
    }
    if (first.note !== CHECK) await judge(result, lastScoring, options);
  } catch (error) {
    result.error = error;
    const sheets = error.problems?.[0]?.ctx?.sheets ?? result.upload.sheets;
    result.upload = { ...result.upload, sheets };
  }
  if (!isWanted()) return;
  update({ upload: result.upload, result, transfer: null });
  refresh();
}

/** The file is copied once, so that every request about it sends the same content. */
async function bytesOf({ file, bytes, model }) {
  if (file.size > model.maxFileBytes) {
    const limit = `${count(Math.floor(model.maxFileBytes / 1e3))} kB`;
    throw new Refusal(`This is too large: the service takes up to ${limit}. Split the file.`);
  }
  try {
    if (!bytes) return new Blob([await file.arrayBuffer()]);
    await file.slice(0, 1).arrayBuffer(); // a browser refuses this once the file has changed
    return bytes;
  } catch {
    throw new Refusal("The file has been changed or moved since you chose it. Choose it again.");
  }
}

export function sendFile(upload, path, query, options) {
  const address = pinned(path, upload.model, query);
  return request(address, { body: upload.bytes, seconds: SECONDS, ...options });
}

async function outlined(upload, options) {
  const path = `models/${upload.model.name}/outline`;
  const reply = await sendFile(upload, path, choice.readingQuery(upload), options);
  const outline = await parse(reply.blob);
  const found = outline.sheet === null ? [] : [outline.sheet, ...outline.other_sheets];
  const sheets = [...new Set([...upload.sheets, ...found])];
  const read = { ...upload, outline, sheets, outlinedFor: upload.model, earlier: null };
  return outline.is_readable ? choice.withUsedPlacements(read) : read;
}

/** Another encoding may respell the headers of one and the same sheet. */
function carriesOver(earlier, upload) {
  if (!earlier || !haveSameUnits(earlier.model, upload.model)) return false;
  const titlesOf = ({ outline }) => outline.columns.map(({ title }) => title);
  const [before, after] = [earlier, upload].map(titlesOf);
  if (before.length !== after.length) return false;
  return isSameCohort(earlier, upload) || before.every((title, at) => title === after[at]);
}

const isSameCohort = (a, b) => a.file === b.file && a.outline.sheet === b.outline.sheet;

/** A prevalence describes one cohort, and a sheet and an encoding one file. */
function withChoicesOf(earlier, upload) {
  const { sheet, encoding } = upload.choices;
  const choices = { ...earlier.choices, sheet, encoding };
  const valuesIn = (each) => choice.valuesOfOutcome({ ...each, choices }).map(([value]) => value);
  // Beside other codes, the same code may mean the other class.
  if (String(valuesIn(earlier)) !== String(valuesIn(upload))) choices.meanings = new Map();
  if (isSameCohort(earlier, upload)) return { ...upload, choices, typed: earlier.typed };

  const typed = { ...earlier.typed, [choice.typedKey(upload, "prevalence")]: "" };
  const kept = { ...upload, choices, typed };
  const queries = (each) => String([choice.scoringQuery(each), choice.validationQuery(each)]);
  return { ...kept, note: queries(kept) === queries(upload) ? "" : KEPT };
}

/** It fills in `result` step by step, so that a failed validation does not lose the scoring. */
async function judge(result, lastScoring, options) {
  const { upload } = result;
  result.problems = new Map(choice.problemsOf(upload));
  if (result.problems.size) throw new Refusal("Correct the marked choices, and Apply.");
  const isOfRisks = choice.isOfRisks(upload);
  if (!isOfRisks) result.scoring = await score(upload, lastScoring, options);

  const query = choice.validationQuery(upload);
  if (!query) return;
  const path = isOfRisks ? "evaluate" : `evaluate/${upload.model.name}`;
  const model = isOfRisks ? {} : upload.model; // a column of risks depends on no version
  const reply = await sendFile({ ...upload, model }, path, query, {
    ...options,
    accept: "text/html",
  });
  result.report = await reply.blob.text();
}

async function score(upload, last, options) {
  const { file, bytes, model } = upload;
  const path = `predict/${model.name}/file`;
  const query = choice.scoringQuery(upload);
  const address = pinned(path, model, query);
  if (last?.bytes === bytes && last.address === address) return last;

  const identity = [model.version, file.name, file.size, file.lastModified, upload.outline.sheet];
  const isExploring = counted.has(String(identity));
  const asked = { ...options, accept: WITH_SUMMARY, isExploring };
  const { blob, header } = await sendFile(upload, path, query, asked);
  counted.add(String(identity));
  const end = blob.size - Number(header("X-Summary-Length"));
  return { bytes, address, summary: await parse(blob.slice(end)), blob: blob.slice(0, end) };
}
