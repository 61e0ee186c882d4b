const graph = document.getElementById("graph");
const search = document.getElementById("search");
const rows = Array.from(graph.querySelectorAll(".row"));
let matches = [];
let position = 0;

function centre(row) {
  graph.scrollTop += row.getBoundingClientRect().top - graph.getBoundingClientRect().top - graph.clientHeight / 2;
}

function show() {
  graph.querySelector(".current")?.classList.remove("current");
  const counted = matches.length ? `${position + 1} of ${matches.length}` : "no match";
  document.getElementById("found").textContent = search.value ? counted : "";
  if (matches.length) {
    matches[position].classList.add("current");
    centre(matches[position]);
  }
}

search.addEventListener("input", () => {
  const wanted = search.value.toLowerCase();
  matches = rows.filter(row => row.classList.toggle("match", !!wanted && row.textContent.toLowerCase().includes(wanted)));
  position = 0;
  show();
});

search.addEventListener("keydown", event => {
  if (event.key === "Enter" && matches.length) {
    position = (position + (event.shiftKey ? matches.length - 1 : 1)) % matches.length;
    show();
  }
});

const culprit = graph.querySelector(".culprit");
if (culprit) centre(culprit);
document.getElementById("found").textContent = `${rows.length} rows`;
