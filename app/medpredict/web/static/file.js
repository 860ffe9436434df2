// The part of the page for a file: its progress, what became of its rows, and its validation.
import { $, count, draw, el, percent, table, titled, words } from "./dom.js";
import { askAboutEncoding, askAboutLabels, askHowToRead } from "./questions.js";
import { currentUpload, state, watch } from "./state.js";
import { cancel, refuse, score } from "./upload.js";

let downloads = []; // the addresses of the files on offer, which hold their memory until revoked

$("file").onchange = ({ target }) => {
  if (target.files.length) score(target.files[0]);
  target.value = ""; // so that the same file, corrected, can be chosen again
};
// A drop anywhere counts: otherwise the browser would leave the page to open the file.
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
  if (files.length > 1) refuse(`${files.length} files`, "Drop one file at a time.");
  else if (items[0]?.webkitGetAsEntry()?.isDirectory) refuse(files[0].name, "That is a folder. Drop a file from it.");
  else score(files[0]);
};

watch(() => [currentUpload(), state.model], (upload, model) => {
  downloads.forEach(URL.revokeObjectURL);
  downloads = [];
  const hadFocus = $("file-result").contains(document.activeElement);
  draw("file-result", upload && [el("h3", { tabindex: -1 }, upload.file.name), describe(upload, model)]);
  if (hadFocus) $("file-result").firstChild?.focus();
  $("file-result").firstChild?.scrollIntoView({ block: "nearest" });
});

watch(() => [currentUpload(), state.progress], (upload, progress) => {
  if (!upload?.controller) return;
  if (progress < 1) $("progress").value = progress;
  else $("progress").removeAttribute("value");
  $("progress-text").textContent = progress < 1 ? "Sending…" : "Working…";
});

function describe(upload, model) {
  if (upload.controller) {
    const label = el("label", { id: "progress-text", for: "progress" });
    return el("div", { class: "actions" }, el("progress", { id: "progress" }), label, el("button", { onclick: cancel }, "Cancel"));
  }
  if (upload.error) return [note("bad", upload.error.messages), askHowToRead(upload)];
  const { summary } = upload;
  const isOld = summary.model_version !== model.version;
  const tiles = [
    [summary.scored, "scored"],
    [summary.positive, `predicted ${words(summary.probability_of)}`],
    [summary.warned, "with warnings"],
    [summary.failed, "not scored"],
  ].map(([number, what]) => el("li", {}, el("strong", {}, count(number)), ` ${what}`));
  const leftOut = ({ sheet, row, reason }) => `${sheet === undefined ? `Row ${row}` : `The sheet “${sheet}”`}: ${reason}`;
  const warning = ({ message, rows }) => `${titled(model, message)} (${count(rows)} ${rows === 1 ? "row" : "rows"})`;
  return [
    isOld && note("warn", [`This was scored by version ${summary.model_version}, which has been replaced.`]),
    el("ul", { class: "tiles" }, tiles),
    download(upload.scored, upload.file, `scored.${summary.kind}`, "Download the scored file"),
    askAboutEncoding(upload),
    section("Unlike the training rows", note("warn", (summary.shifted ?? []).map(({ message }) => titled(model, message)))),
    section("Left out", note("warn", summary.left_out.map(leftOut)), more(summary.left_out_count - summary.left_out.length)),
    section("Not scored", failures(summary, model), more(summary.failed - summary.failures.length)),
    section("Warnings", note("", summary.warnings.map(warning))),
    section("The first rows", preview(summary, model)),
    section("How the model does on these patients", validation(upload)),
  ];
}

const section = (title, content, ...rest) => content && [el("h3", {}, title), content, rest];
const more = (number) => number > 0 && el("p", { class: "hint" }, `And ${count(number)} more.`);
const note = (tone, messages) => messages.length > 0 && el("ul", { class: `note ${tone}` }, messages.map((text) => el("li", {}, text)));

function download(blob, file, ending, text) {
  downloads.push(URL.createObjectURL(blob));
  const name = `${file.name.replace(/\.[^.]*$/, "")}-${ending}`;
  return el("a", { class: "button primary", href: downloads.at(-1), download: name }, text);
}

/** A table whose first column is of ids, which is left out if the file has none. */
function tableWithIds(headings, rows) {
  const first = rows.some(([id]) => id) ? 0 : 1;
  return table(["Id", ...headings].slice(first), rows.map((row) => row.slice(first)));
}

function failures({ failures }, model) {
  const cells = ({ id, row, output_row, error }) => [id ?? "", `${row}`, `${output_row}`, titled(model, error)];
  return failures.length > 0 && tableWithIds(["Row in your file", "Row in the download", "Why"], failures.map(cells));
}

function preview({ preview }, model) {
  const cells = ({ id, output_row, probability, prediction, missing, warnings }) => [
    id ?? "",
    `${output_row}`,
    percent(probability),
    words(prediction),
    titled(model, [missing.length ? `Not measured: ${missing.join(", ")}.` : "", ...warnings.map(({ message }) => message)].join(" ")),
  ];
  return tableWithIds(["Row in the download", "Risk", "Prediction", "Notes"], preview.map(cells));
}

function validation(upload) {
  const { report, problems } = upload.validation;
  if (report) {
    return [
      download(new Blob([report], { type: "text/html" }), upload.file, "report.html", "Download the report"),
      el("iframe", { title: "Validation report", sandbox: "", srcdoc: report }),
    ];
  }
  const question = askAboutLabels(upload);
  if (problems[0].type === "no_label") return question;
  return [note("warn", problems.map(({ cause, msg }) => cause ?? msg).filter(Boolean)), question];
}
