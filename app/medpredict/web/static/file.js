// The part of the page for a file: taking it, its progress, and its result while that is current.
import { chosen, isOfRisks } from "./choices.js";
import { $, button, draw, el, table } from "./dom.js";
import { openReport, printReport, saveReport, saveScored } from "./download.js";
import { choose } from "./models.js";
import { embedReport } from "./report.js";
import { state, watch } from "./state.js";
import { apply, cancel, currentResult, currentUpload, isOutdated, open } from "./upload.js";
import { refuse } from "./upload.js";
import { count, percent, rowCount, titled } from "./wording.js";

const KINDS = { csv: "CSV", xlsx: "a workbook" };
const NEEDS_MEANINGS =
  "To validate, say under “The true outcome” which column holds it, which value means that a " +
  "patient had it, and which that they did not. Then press Apply.";

// Taking a file. A drop anywhere counts, or else the browser would leave the page to open it.

$("file").onchange = ({ target }) => {
  if (target.files.length) open(target.files[0]);
  target.value = ""; // so that the same file, corrected, can be chosen again
};

document.ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};

document.ondragleave = () => $("drop").classList.remove("over");

document.ondrop = (event) => {
  $("drop").classList.remove("over");
  const { files, items } = event.dataTransfer;
  if (!files.length) return;
  event.preventDefault();
  if (!state.model) return;
  const isFolder = items[0]?.webkitGetAsEntry()?.isDirectory;
  if (files.length > 1) refuse(`${files.length} files`, "Drop one file at a time.");
  else if (isFolder) refuse(files[0].name, "That is a folder. Drop a file from it.");
  else open(files[0]);
};

// What stands in place of a result.

function statusOf(upload) {
  if (!upload || currentResult()) return null;
  if (state.transfer) return "working";
  return isOutdated(upload) ? "outdated" : "changed";
}

function drawStatus(status, file) {
  if (status === "working") {
    const label = el("label", { id: "progress-text", for: "progress" });
    const bar = el("progress", { id: "progress" });
    draw("file-status", el("div", { class: "actions" }, bar, label, button("Cancel", cancel)));
    $("file-status").scrollIntoView({ block: "nearest" });
  } else if (status === "outdated") {
    const message = `The model has a new version, so ${file.name} must be read again.`;
    const again = button("Read it again", apply, { class: "primary" });
    draw("file-status", el("p", { class: "note warn actions" }, message, again));
  } else {
    const message = "Your choices have changed. Press Apply for their results.";
    draw("file-status", status && el("p", { class: "note" }, message));
  }
}

function drawProgress(transfer) {
  if (!transfer || !$("progress")) return;
  const isSending = transfer.progress < 1;
  if (isSending) $("progress").value = transfer.progress;
  else $("progress").removeAttribute("value");
  $("progress-text").textContent = isSending ? "Sending…" : "Working…";
}

// The result.

function drawResult(result) {
  if (!result) return draw("file-result");
  const { upload, error, scoring } = result;
  const report = result.report && embedReport(result.report);
  const heading = el("h3", { tabindex: -1 }, titleOf(result));
  draw(
    "file-result",
    heading,
    upload.bytes && el("p", { class: "hint" }, "The panel above shows how it was read."),
    error && trouble(result),
    needsMeanings(result) && note("warn", [NEEDS_MEANINGS]),
    report?.verdict,
    scoring && tiles(scoring.summary),
    actions(result),
    el("div", { id: "download" }),
    scoring && rows(scoring.summary, upload.model),
    report && [el("h3", {}, "The report"), report.rest],
  );
  heading.focus({ preventScroll: true });
  heading.scrollIntoView({ block: error ? "center" : "start" });
}

function needsMeanings({ upload, scoring, report, error }) {
  if (report || error) return false;
  return isOfRisks(upload) || Boolean(scoring && chosen(upload, "label_column") !== null);
}

function titleOf({ upload, scoring }) {
  const sheet = upload.sheets.length > 1 && upload.outline?.sheet;
  const name = sheet ? `${upload.file.name}, sheet “${sheet}”` : upload.file.name;
  return scoring ? `${name}, scored by version ${scoring.summary.model_version}` : name;
}

function trouble({ upload, scoring, error }) {
  const problems = error.problems ?? [];
  const other = state.models.find(({ name }) => name === problems[0]?.ctx?.models?.[0]);
  if (other) return otherModel(other, upload.file);
  const messages = problems.length ? problems.map(({ msg }) => msg) : [error.message];
  const shown = messages.map((message) => titled(upload.model, message));
  return note("bad", scoring ? ["It was scored, but not validated.", ...shown] : shown);
}

function otherModel({ name, title }, file) {
  async function switchModel() {
    await choose(name);
    if (state.model.name === name) open(file);
  }
  return [
    note("bad", [`This file is for the model ${title}.`]),
    button(`Score it with ${title}`, switchModel, { class: "primary question" }),
  ];
}

const thresholdText = (share) => `${Number((100 * share).toPrecision(6))}%`; // as in the report

function tiles({ scored, positive, warned, failed, threshold }) {
  const tile = (number, what) => el("li", {}, el("strong", {}, count(number)), ` ${what}`);
  return el(
    "ul",
    { class: "tiles" },
    tile(scored, "scored"),
    tile(positive, `flagged, from ${thresholdText(threshold)}`),
    tile(warned, "with warnings"),
    tile(failed, "not scored"),
  );
}

function actions(result) {
  const download = ([kind, words]) =>
    button(`Download the scored file as ${words}`, () => saveScored(result, kind));
  const forScoring = result.scoring && Object.entries(KINDS).map(download);
  const forReport = result.report && [
    button("Open the report", () => openReport(result)),
    button("Download the report", () => saveReport(result)),
    button("Print the report", printReport),
  ];
  return el("div", { class: "actions" }, forScoring, forReport);
}

function drawDownload(download, result) {
  if (!result) return;
  if (download?.result !== result) return draw("download");
  if (download.error) {
    return draw("download", note("bad", [`Nothing was saved. ${download.error.message}`]));
  }
  draw("download", el("label", { class: "actions" }, el("progress"), "Preparing the download…"));
}

// What became of the rows.

function rows(summary, model) {
  const { shifted, left_out, left_out_count, failures, failed, warnings } = summary;
  const shifts = (shifted ?? []).map(({ message }) => titled(model, message));
  const reasons = failures.map((failure) => describeFailure(failure, model));
  const doubts = warnings.map((each) => `${titled(model, each.message)} (${rowCount(each.rows)})`);
  return [
    section("Unlike the model’s reference rows", "warn", shifts),
    section("Left out", "warn", left_out.map(describeLeftOut), left_out_count),
    section("Not scored", "failures", reasons, failed),
    section("Warnings", "", doubts),
    summary.preview.length > 0 && [el("h3", {}, "The first rows"), preview(summary, model)],
  ];
}

/** A list, since a table would cut the reasons off on a phone. */
function section(title, tone, messages, total = messages.length) {
  if (!messages.length) return null;
  const others = total - messages.length;
  const more = others > 0 && el("p", { class: "hint" }, `And ${count(others)} more.`);
  return [el("h3", {}, title), note(tone, messages), more];
}

function note(tone, messages) {
  const items = messages.map((text) => el("li", {}, text));
  return el("ul", { class: `note ${tone}` }, items);
}

function describeLeftOut({ sheet, row, reason }) {
  return sheet === undefined ? `Row ${row}: ${reason}` : `The sheet “${sheet}”: ${reason}`;
}

function describeFailure({ id, row, output_row, error }, model) {
  const patient = id ? ` (id ${id})` : "";
  const moved = row === output_row ? "" : `, which is ${output_row} in the download`;
  return `Row ${row}${patient}${moved}: ${titled(model, error)}`;
}

function preview(summary, model) {
  const titles = new Map(model.features.map(({ name, title }) => [name, title]));
  const cells = ({ id, output_row, probability, prediction, missing, warnings }) => {
    const notes = warnings.map(({ message }) => titled(model, message));
    const unmeasured = missing.map((name) => titles.get(name)).join(", ");
    if (unmeasured) notes.unshift(`Not measured: ${unmeasured}.`);
    const isFlagged = prediction === summary.probability_of;
    const patient = id || `Row ${output_row}`;
    return [patient, percent(probability), isFlagged ? "Yes" : "No", notes.join(" ")];
  };
  return table(["Patient", "Risk", "Flagged", "Notes"], summary.preview.map(cells));
}

watch(() => [statusOf(currentUpload()), currentUpload()?.file], drawStatus);
watch(() => [state.transfer, state.model], drawProgress);
watch(() => [currentResult()], drawResult);
watch(() => [state.download, currentResult()], drawDownload);
