// The dialog of one result: which words match, and on demand the terms of its score.

import { createElement, fetchJson, getElement, getPhotoUrl } from "./common.js";

const TERMS = ["negative", "feature", "relevance"];
const STATUS_LABELS = {
  matched: "Matches",
  mismatched: "Does not match",
  unknown: "Unknown to the model",
  neutral: "No evidence either way",
};
const STATUS_NOTES = { unknown: "not in the vocabulary", neutral: "neutral" };
const dialog = getElement("explanation");
const photo = getElement("photo");
let requestController = new AbortController();

const formatSigned = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(3)}`;
const showMessage = (message) => getElement("verdict").replaceChildren(message);

export const closeResult = () => dialog.close();

getElement("close").addEventListener("click", closeResult);
photo.addEventListener("load", () => {
  photo.hidden = false;
  getElement("frame").style.setProperty("--aspect-ratio", photo.naturalWidth / photo.naturalHeight);
});
photo.addEventListener("error", () =>
  hidePhoto("This photo cannot be shown. It was deleted, moved or changed after indexing, or is offline."),
);

function hidePhoto(message) {
  photo.hidden = true;
  getElement("photo-message").textContent = message;
  getElement("frame").style.removeProperty("--aspect-ratio");
}

export async function openResult(hit, query, indexInfo) {
  requestController.abort();
  const { signal } = (requestController = new AbortController());
  const scoreText = `Score ${hit.score.toFixed(3)}.`;
  getElement("file").textContent = photo.alt = hit.file;
  getElement("terms").hidden = true;
  getElement("terms").open = false;
  for (const id of ["overlay", "word-detail", "rows"]) getElement(id).replaceChildren();
  hidePhoto(indexInfo.has_photo_directory ? "" : "This index has features but no photos.");
  if (indexInfo.has_photo_directory) photo.src = getPhotoUrl(hit, "large");
  dialog.classList.toggle("photo-only", Boolean(indexInfo.explain_error));
  dialog.ariaBusy = String(!indexInfo.explain_error);
  dialog.showModal();
  if (indexInfo.explain_error) return showMessage(`${scoreText} ${indexInfo.explain_error}`);
  showMessage("Matching the words…");
  try {
    showExplanation(await fetchJson("explain", { body: { ...query, id: hit.id }, signal, onTimeout: showMessage }));
  } catch (error) {
    if (signal.aborted) return;
    showMessage(`${scoreText} ${error.message}`);
  }
  dialog.ariaBusy = "false";
}

function showExplanation(explanation) {
  const groups = Object.entries(STATUS_LABELS).flatMap(([status, label]) => {
    const words = explanation.words.filter((word) => word.status === status);
    if (!words.length) return [];
    const buttons = words.flatMap((word) => {
      const button = createElement("button", { type: "button" }, word.text);
      return [" ", bindWord(button, word, explanation)];
    });
    return createElement("p", { className: status }, createElement("b", {}, `${label}:`), ...buttons);
  });
  getElement("verdict").replaceChildren(...groups);
  getElement("score").textContent = explanation.score.toFixed(3);
  getElement("formula").textContent = explanation.sum_in_words;
  getElement("boundary").textContent = `boundary ${explanation.boundary.toFixed(3)}`;
  getElement("rows").replaceChildren(...createTermRows(explanation));
  getElement("terms").hidden = false;
  getElement("word-detail").textContent = explanation.boxes
    ? "Hover on a word, or tap it, to see its region."
    : "Boxes are needed to show regions, and this index has none.";
}

/** Make hovering on `node`, or focusing it, highlight the region of `word`. Return `node`. */
function bindWord(node, word, explanation) {
  for (const type of ["pointerenter", "focus"]) {
    node.addEventListener(type, () => highlightWord(node, word, explanation));
  }
  return node;
}

function createTermRows(explanation) {
  const { words, boundary } = explanation;
  const sumTerms = (word, clampAtZero) => TERMS.reduce((sum, term) => sum + clampAtZero(0, word[term]), 0);
  const similarityScale = createScale([boundary, ...words.map((word) => word.similarity)]);
  const termScale = createScale(words.flatMap((word) => [sumTerms(word, Math.min), sumTerms(word, Math.max)]));
  return words.map((word) => {
    const similarityTrack = createTrack(similarityScale, boundary, [
      [word.similarity > boundary ? "feature" : "negative", word.similarity - boundary],
    ]);
    similarityTrack.classList.add("thin");
    similarityTrack.ariaLabel = `similarity ${word.similarity.toFixed(3)}`;
    const termTrack = createTrack(termScale, 0, TERMS.map((term) => [term, word[term]]));
    termTrack.ariaLabel = termTrack.title = TERMS.map((term) => `${term} ${formatSigned(word[term])}`).join(", ");
    const note = word.status in STATUS_NOTES ? createElement("small", {}, STATUS_NOTES[word.status]) : "";
    const row = createElement(
      "tr",
      { tabIndex: 0, className: note ? word.status : "" },
      createElement("th", { scope: "row" }, createElement("span", { className: "word" }, word.text), note),
      createElement("td", {}, similarityTrack),
      createElement("td", {}, termTrack),
      createElement("td", { className: "sum" }, formatSigned(word.total)),
    );
    row.classList.toggle("against", word.against);
    row.addEventListener("keydown", moveFocusInTable);
    return bindWord(row, word, explanation);
  });
}

function moveFocusInTable(event) {
  const { previousElementSibling: ArrowUp, nextElementSibling: ArrowDown } = event.currentTarget;
  const nextRow = { ArrowUp, ArrowDown }[event.key];
  if (!nextRow) return;
  event.preventDefault();
  nextRow.focus();
}

/** Return a function that maps the range of `values` to percentages from 2 to 98. */
function createScale(values) {
  const [minimum, maximum] = [Math.min(...values), Math.max(...values)];
  return (value) => 2 + (96 * (value - minimum)) / (maximum - minimum || 1);
}

/** Create bars that stack to the right of `origin` if positive, and to its left if negative. */
function createTrack(scale, origin, segments) {
  const createBar = (className, from, to) => {
    const bar = createElement("i", { className });
    Object.assign(bar.style, { left: `${scale(from)}%`, width: `${scale(to) - scale(from)}%` });
    return bar;
  };
  let [left, right] = [origin, origin];
  const bars = segments.map(([name, value]) =>
    value < 0 ? createBar(name, (left += value), left - value) : createBar(name, right, (right += value)),
  );
  return createElement("div", { className: "track", role: "img" }, ...bars, createBar("origin", origin, origin));
}

function describeWord(word, boundary) {
  if (!word.known) return "not in the model's vocabulary, so it cannot be matched with a region.";
  if (word.status === "neutral") return "this word fits most photos, so it is no evidence for or against this one.";
  if (word.similarity <= boundary) return "no region matches it.";
  return word.against ? "a region matches it, but similar words of the query do not." : "a region matches it.";
}

function highlightWord(node, word, { boxes, boundary }) {
  dialog.querySelector(".active")?.classList.remove("active");
  node.classList.add("active");
  const isOutlined = boxes && !(word.status in STATUS_NOTES);
  const isAboveBoundary = word.similarity > boundary;
  getElement("word-detail").replaceChildren(
    createElement("b", {}, word.text),
    `: ${describeWord(word, boundary)}`,
    isOutlined && !isAboveBoundary ? " The most similar one is dashed." : "",
  );
  if (!isOutlined) return getElement("overlay").replaceChildren();
  const maxWeight = Math.max(...word.attention) || 1;
  const weightedBoxes = boxes.map((box, index) => [box, word.attention[index] / maxWeight]).sort((a, b) => a[1] - b[1]);
  const mask = createSvgElement("mask", { id: "attention-mask" });
  for (const [box, weight] of [[[0, 0, 1, 1], 0], ...weightedBoxes]) {
    mask.append(createRectangle(box, { fill: `hsl(0 0% ${100 * (1 - weight)}%)` }));
  }
  getElement("overlay").replaceChildren(
    mask,
    createRectangle([0, 0, 1, 1], { class: "dim", mask: "url(#attention-mask)" }),
    ...(word.pointed ? [createRectangle(word.pointed, { class: "pointed" })] : []),
    createRectangle(boxes[word.region], { class: isAboveBoundary ? "region" : "region below-boundary" }),
  );
}

function createRectangle([x, y, right, bottom], attributes) {
  return createSvgElement("rect", { x, y, width: right - x, height: bottom - y, ...attributes });
}

function createSvgElement(tag, attributes) {
  const node = document.createElementNS(getElement("overlay").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
