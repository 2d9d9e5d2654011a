const table = document.getElementById("trials");
const headings = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows].map((element) => ({
  element,
  cells: [...element.cells].map((cell) => cell.textContent),
}));

function compare(a, b) {
  return isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
}

function sortBy(column) {
  const ascending = headings[column].getAttribute("aria-sort") !== "ascending";
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[column].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  // Empty cells go last in both directions.
  rows.sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) =>
    !a || !b ? !a - !b : compare(a, b) * (ascending ? 1 : -1));
  table.tBodies[0].append(...rows.map((row) => row.element));
}

function filter(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of rows) {
    const all = ` ${row.cells.join(" ").toLowerCase()}`;
    row.element.hidden = !words.every((word) => all.includes(` ${word}`));
  }
  const shown = rows.filter((row) => !row.element.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${rows.length}`;
}

headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
document.getElementById("filter").addEventListener("input", (event) => filter(event.target.value));
sortBy(2);
filter("");
